CREATE TABLE products (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    category TEXT    NOT NULL,
    name     TEXT    NOT NULL,
    cents    INTEGER NOT NULL
);

CREATE INDEX products_by_category ON products (category, id);

-- Something to sell: 5,000 products in four categories.
WITH RECURSIVE ids(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 5000)
INSERT INTO products
SELECT id, '["books", "garden", "kitchen", "toys"]' ->> (id % 4), 'Product ' || id, 499 + id % 40 * 250 FROM ids;
