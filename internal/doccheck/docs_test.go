package doccheck_test

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/tools/go/packages"
)

const (
	root    = "../.."
	library = "github.com/cacheguard/cacheguard"
)

func TestEveryGoBlockCompiles(t *testing.T) {
	imports := preludeImports(t)
	blocks := 0
	for _, p := range manual(t) {
		for _, b := range p.blocks {
			blocks++
			if err := typeCheck(b, imports); err != nil {
				t.Error(err)
			}
		}
	}
	assert.NotZero(t, blocks)
}

func TestABrokenBlockIsReportedAtItsLine(t *testing.T) {
	imports := preludeImports(t)
	for name, code := range map[string]string{
		"statements":   "_ = id\ncache.Delete(ctx, \"42\")",
		"declarations": "func f() {\n\tcacheguard.WithNothing()\n}",
		"syntax":       "_ = id\ncache.Delete(ctx id)",
		"program":      "package main\nimport \"fmt\"\nfunc main() {}",
	} {
		p := parsePage("page.md", []byte("# Title\n\n```go\n"+code+"\n```\n"))
		require.Len(t, p.blocks, 1, name)
		assert.ErrorContains(t, typeCheck(p.blocks[0], imports), "page.md:5", name)
	}
}

func TestEveryRelativeLinkResolves(t *testing.T) {
	links := 0
	for _, p := range manual(t) {
		for _, link := range p.links {
			u, err := url.Parse(link)
			require.NoError(t, err, p.path)
			if u.IsAbs() {
				continue
			}
			links++
			target := p.path
			if u.Path != "" {
				target = filepath.Join(filepath.Dir(p.path), u.Path)
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s links to %s: %v", p.path, link, err)
			} else if u.Fragment != "" && filepath.Ext(target) == ".md" {
				assert.Contains(t, readPage(t, target).anchors, u.Fragment, "%s links to %s", p.path, link)
			}
		}
	}
	assert.NotZero(t, links)
}

func TestTheOptionsPageHasARowForEveryOption(t *testing.T) {
	text, err := os.ReadFile(filepath.Join(root, "docs", "options.md"))
	require.NoError(t, err)
	var options, rows []string
	for _, name := range preludeImports(t)[library].Types.Scope().Names() {
		if strings.HasPrefix(name, "With") {
			options = append(options, name)
		}
	}
	for line := range strings.Lines(string(text)) {
		if call, ok := strings.CutPrefix(line, "| `With"); ok {
			name, _, _ := strings.Cut(call, "(")
			rows = append(rows, "With"+name)
		}
	}
	require.NotEmpty(t, options)
	assert.ElementsMatch(t, options, rows, "A is the library's options, B the page's rows")
}

// importer is the packages that prelude.go imports, by path.
type importer map[string]*packages.Package

func (imports importer) Import(path string) (*types.Package, error) {
	if p := imports[path]; p != nil {
		return p.Types, nil
	}
	return nil, errors.New("add it to the imports of internal/doccheck/prelude.go")
}

var loadImports = sync.OnceValues(func() (importer, error) {
	prelude, err := parser.ParseFile(token.NewFileSet(), "prelude.go", nil, parser.ImportsOnly)
	if err != nil {
		return nil, err
	}
	var paths []string
	for _, spec := range prelude.Imports {
		paths = append(paths, strings.Trim(spec.Path.Value, `"`))
	}
	loaded, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes}, paths...)
	imports := importer{}
	for _, p := range loaded {
		imports[p.PkgPath] = p
		for _, problem := range p.Errors {
			err = errors.Join(err, problem)
		}
	}
	return imports, err
})

func preludeImports(t *testing.T) importer {
	t.Helper()
	imports, err := loadImports()
	require.NoError(t, err)
	return imports
}

// typeCheck checks a whole file as it is, and a fragment beside the prelude.
func typeCheck(b block, imports importer) error {
	fset := token.NewFileSet()
	code := fmt.Sprintf("\n//line %s:%d:1\n%s", b.path, b.line, b.code)
	_, err := parser.ParseFile(fset, "", code, parser.PackageClauseOnly)
	fragment := err != nil

	sources := []string{code}
	if fragment {
		prelude, err := os.ReadFile("prelude.go")
		if err != nil {
			return err
		}
		sources = []string{complete(code, imports), string(prelude)}
	}
	files := make([]*ast.File, len(sources))
	for i, source := range sources {
		if files[i], err = parser.ParseFile(fset, "", source, 0); err != nil {
			return err
		}
	}

	var problems []error
	config := types.Config{Importer: imports, Error: func(err error) {
		// A fragment leaves its results to the reader, and needs few of the imports.
		if !fragment || !strings.Contains(err.Error(), "and not used") {
			problems = append(problems, err)
		}
	}}
	_, _ = config.Check("block", fset, files, nil) // its error is the first of problems
	return errors.Join(problems...)
}

// complete makes a file of a fragment, which is either declarations or statements.
func complete(code string, imports importer) string {
	var header strings.Builder
	header.WriteString("package doccheck\n")
	for path := range imports {
		fmt.Fprintf(&header, "import %q\n", path)
	}
	if _, err := parser.ParseFile(token.NewFileSet(), "", header.String()+code, 0); err != nil {
		code = "func _() error {" + code + "\nreturn nil }"
	}
	return header.String() + code
}
