CREATE TABLE products (
    id    INTEGER PRIMARY KEY,
    name  TEXT    NOT NULL,
    cents INTEGER NOT NULL
);

CREATE TABLE order_lines (
    order_id   INTEGER NOT NULL,
    product_id INTEGER NOT NULL REFERENCES products,
    PRIMARY KEY (order_id, product_id)
) WITHOUT ROWID;

WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < :products)
INSERT INTO products
SELECT id, 'Product ' || id, 499 + id % 40 * 250 FROM ids;

-- Every order has the hot product and a few others, so the hot product's
-- page is by far the slowest to work out.
WITH RECURSIVE lines(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM lines WHERE n + 1 < 24000)
INSERT OR IGNORE INTO order_lines
SELECT n / 6, iif(n % 6 = 0, :hot, 1 + abs(random() % :products)) FROM lines;

CREATE INDEX order_lines_by_product ON order_lines (product_id);
