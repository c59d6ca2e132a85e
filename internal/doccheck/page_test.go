package doccheck_test

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/yuin/goldmark/v2/ast"
	"github.com/yuin/goldmark/v2/parser"
)

// A page is what the tests need of a Markdown file.
type page struct {
	path    string
	blocks  []block
	links   []string
	anchors []string
}

// A block is Go code, and where it starts.
type block struct {
	path string
	line int
	code string
}

// manual returns the README and every page under docs.
func manual(t *testing.T) []page {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	pages := []page{readPage(t, filepath.Join(root, "README.md"))}
	for _, path := range paths {
		pages = append(pages, readPage(t, path))
	}
	return pages
}

func readPage(t *testing.T, path string) page {
	t.Helper()
	source, err := os.ReadFile(path)
	require.NoError(t, err)
	return parsePage(path, source)
}

// punctuation is what GitHub leaves out of a heading's anchor.
var punctuation = regexp.MustCompile(`[^\pL\pN _-]`)

func parsePage(path string, source []byte) page {
	p := page{path: path}
	_ = ast.Walk(parser.New().Parse(source), func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch n := node.(type) {
		case *ast.CodeBlock:
			if lines := n.Value.Segments(); n.Info.Value(source) == "go" && len(lines) > 0 {
				line := 1 + bytes.Count(source[:lines[0].Start], []byte("\n"))
				p.blocks = append(p.blocks, block{path, line, n.Value.Str(source)})
			}
		case *ast.Link:
			p.links = append(p.links, n.Destination.Value(source))
		case *ast.Image:
			p.links = append(p.links, n.Destination.Value(source))
		case *ast.Heading:
			title, _, _ := strings.Cut(string(source[n.Pos():]), "\n")
			title = strings.TrimSpace(punctuation.ReplaceAllString(title, ""))
			p.anchors = append(p.anchors, strings.ReplaceAll(strings.ToLower(title), " ", "-"))
		}
		return ast.WalkContinue, nil
	})
	return p
}
