package remedies

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const moduleRoot = "../.."

// fixSite is a call of fault.Error.Fix in the product.
type fixSite struct {
	position string
	// cause and remedy hold the string literals that the call's receiver and arguments refer to.
	cause, remedy string
}

// sourcePackage is the parsed files of one directory.
type sourcePackage struct {
	fileSet *token.FileSet
	files   []*ast.File
}

// parsePackage parses either the test files of directory or the others.
func parsePackage(t *testing.T, directory string, testFiles bool) sourcePackage {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(directory, "*.go"))
	if err != nil {
		t.Fatal(err)
	}
	parsed := sourcePackage{fileSet: token.NewFileSet()}
	for _, path := range paths {
		if strings.HasSuffix(path, "_test.go") != testFiles {
			continue
		}
		file, err := parser.ParseFile(parsed.fileSet, path, nil, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		parsed.files = append(parsed.files, file)
	}
	return parsed
}

// findFixSites returns every Fix call outside test code. Calls with identical text count as one.
func findFixSites(t *testing.T) (sites []fixSite) {
	t.Helper()
	err := filepath.WalkDir(moduleRoot, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || !entry.IsDir():
			return err
		case path == filepath.Join(moduleRoot, "test"), path != moduleRoot && strings.HasPrefix(entry.Name(), "."):
			return filepath.SkipDir
		}
		for _, site := range parsePackage(t, path, false).findFixSites() {
			if !slices.ContainsFunc(sites, func(other fixSite) bool { return other.cause == site.cause && other.remedy == site.remedy }) {
				sites = append(sites, site)
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return sites
}

func (p sourcePackage) findFixSites() (sites []fixSite) {
	globals := definitions{}
	for _, file := range p.files {
		for _, declaration := range file.Decls {
			if function, isFunction := declaration.(*ast.FuncDecl); !isFunction {
				globals.addAssignments(declaration)
			} else if function.Recv == nil && function.Body != nil {
				globals[function.Name.Name] = []ast.Node{function.Body}
			}
		}
	}
	for _, file := range p.files {
		for _, declaration := range file.Decls {
			locals := definitions{}
			locals.addAssignments(declaration)
			for node := range ast.Preorder(declaration) {
				call, isCall := node.(*ast.CallExpr)
				if !isCall {
					continue
				}
				if method, isMethod := call.Fun.(*ast.SelectorExpr); isMethod && method.Sel.Name == "Fix" {
					position := p.fileSet.Position(method.Sel.Pos())
					sites = append(sites, fixSite{
						position: fmt.Sprintf("%s:%d", strings.TrimPrefix(position.Filename, moduleRoot+"/"), position.Line),
						cause:    collectLiterals(locals, globals, method.X),
						remedy:   collectLiterals(locals, globals, call.Args...),
					})
				}
			}
		}
	}
	return sites
}

// definitions maps an identifier to the expressions assigned to it, or to its function's body.
type definitions map[string][]ast.Node

func (d definitions) addAssignments(root ast.Node) {
	for node := range ast.Preorder(root) {
		switch node := node.(type) {
		case *ast.ValueSpec:
			for index, value := range node.Values {
				d[node.Names[index].Name] = append(d[node.Names[index].Name], value)
			}
		case *ast.AssignStmt:
			for index, value := range node.Rhs {
				// err is reassigned throughout a function, so most of its values are unrelated to a Fix call.
				if name, isName := node.Lhs[index].(*ast.Ident); isName && (name.Name != "err" || isFaultConstructor(value)) {
					d[name.Name] = append(d[name.Name], value)
				}
			}
		}
	}
}

func isFaultConstructor(expression ast.Expr) bool {
	call, isCall := expression.(*ast.CallExpr)
	return isCall && types.ExprString(call.Fun) == "fault.New"
}

// collectLiterals concatenates the string literals in expressions and in the definitions of
// the identifiers that they use.
func collectLiterals(locals, globals definitions, expressions ...ast.Expr) string {
	var text strings.Builder
	visited := map[string]bool{}
	var visit func(ast.Node) bool
	visit = func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.BasicLit:
			text.WriteString(unquoteLiteral(node))
		case *ast.SelectorExpr:
			ast.Inspect(node.X, visit)
			return false
		case *ast.Ident:
			if !visited[node.Name] {
				visited[node.Name] = true
				for _, definition := range slices.Concat(locals[node.Name], globals[node.Name]) {
					ast.Inspect(definition, visit)
				}
			}
		}
		return true
	}
	for _, expression := range expressions {
		ast.Inspect(expression, visit)
	}
	return text.String()
}

// unquoteLiteral returns the value of a string literal, and "" for any other expression.
func unquoteLiteral(expression ast.Expr) string {
	literal, isLiteral := expression.(*ast.BasicLit)
	if !isLiteral || literal.Kind != token.STRING {
		return ""
	}
	value, _ := strconv.Unquote(literal.Value) // the parser has validated it
	return value
}

// computedPattern matches a format without constant words, such as "%w" or "%s;".
var computedPattern = regexp.MustCompile(`^(?:%\w|\W)*$`)

// rankMatch returns how well the phrases identify the site: 0 for not at all, and more for better.
func (site fixSite) rankMatch(cause, remedy string) int {
	hasCause, hasRemedy := cause != "" && strings.Contains(site.cause, cause), remedy != "" && strings.Contains(site.remedy, remedy)
	switch {
	case cause == site.cause && remedy == site.remedy:
		return 6
	case hasCause && remedy == site.remedy:
		return 5
	case hasCause && hasRemedy:
		return 4
	case hasCause && computedPattern.MatchString(site.remedy), hasRemedy && computedPattern.MatchString(site.cause):
		return 3
	case hasRemedy:
		return 2
	case hasCause:
		return 1
	}
	return 0
}

// matchSite returns the index of the site that the phrases identify best, or -1 for none or a tie.
func matchSite(sites []fixSite, cause, remedy string) int {
	bestIndex, bestRank := -1, 0
	for index, site := range sites {
		if rank := site.rankMatch(cause, remedy); rank > bestRank {
			bestIndex, bestRank = index, rank
		} else if rank == bestRank {
			bestIndex = -1
		}
	}
	return bestIndex
}

// findCasePhrases returns the cause and remedy of each remedyCase in this package.
func findCasePhrases(t *testing.T) (phrases []printedError) {
	t.Helper()
	for _, file := range parsePackage(t, ".", true).files {
		for node := range ast.Preorder(file) {
			literal, isComposite := node.(*ast.CompositeLit)
			if !isComposite {
				continue
			}
			fields := map[string]string{}
			for _, element := range literal.Elts {
				if field, isField := element.(*ast.KeyValueExpr); isField {
					if key, isName := field.Key.(*ast.Ident); isName {
						fields[key.Name] = unquoteLiteral(field.Value)
					}
				}
			}
			if _, isCase := fields["name"]; isCase && fields["remedy"] != "" {
				phrases = append(phrases, printedError{fields["cause"], fields["remedy"]})
			}
		}
	}
	return phrases
}

// hasTest reports whether a test such as "test/e2e.TestName" exists.
func hasTest(t *testing.T, qualifiedName string) bool {
	t.Helper()
	directory, name, _ := strings.Cut(qualifiedName, ".")
	return slices.ContainsFunc(parsePackage(t, filepath.Join(moduleRoot, directory), true).files, func(file *ast.File) bool {
		return slices.ContainsFunc(file.Decls, func(declaration ast.Decl) bool {
			function, isFunction := declaration.(*ast.FuncDecl)
			return isFunction && function.Name.Name == name
		})
	})
}

// TestEveryRemedyIsIndexed fails for a Fix call that has neither a case in this package nor
// an entry in index_test.go, and for an entry there that is out of date.
func TestEveryRemedyIsIndexed(t *testing.T) {
	sites := findFixSites(t)
	isCovered := map[int]bool{}
	for _, phrases := range findCasePhrases(t) {
		if index := matchSite(sites, phrases.cause, phrases.remedy); index >= 0 {
			isCovered[index] = true
		}
	}
	caseCount := len(isCovered)
	for _, entry := range slices.Concat(testedElsewhere, untested) {
		switch index := matchSite(sites, entry.cause, entry.remedy); {
		case index < 0:
			t.Errorf("index entry %+v does not identify exactly one Fix call", entry)
		case isCovered[index]:
			t.Errorf("index entry %+v is redundant: %s has a case or another entry", entry, sites[index].position)
		default:
			isCovered[index] = true
		}
	}
	for _, entry := range testedElsewhere {
		if !hasTest(t, entry.test) {
			t.Errorf("index entry %+v names a test that does not exist", entry)
		}
	}
	for _, entry := range untested {
		if entry.reason == "" {
			t.Errorf("index entry %+v gives no reason", entry)
		}
	}
	for index, site := range sites {
		if !isCovered[index] {
			t.Errorf("%s has no case and no index entry: cause %.120q, remedy %.160q", site.position, site.cause, site.remedy)
		}
	}
	t.Logf("%d Fix calls: %d with a case, %d tested elsewhere, %d untested", len(sites), caseCount, len(testedElsewhere), len(untested))
}
