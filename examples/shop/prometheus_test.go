package main

import (
	"encoding/json/v2"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	shipped = "../../extra/cacheprom/"
	// speedUp divides every duration in the rules. Nothing else in them changes.
	speedUp = 20
)

// promServer is a real Prometheus with the shipped rules.
type promServer struct {
	t     *testing.T
	addr  string
	began time.Time
}

func startPrometheus(t *testing.T, targets ...string) promServer {
	t.Helper()
	rules, err := os.ReadFile(shipped + "alerts.yml")
	require.NoError(t, err)
	rules = regexp.MustCompile(`\b\d+m\b`).ReplaceAllFunc(rules, func(text []byte) []byte {
		d, err := time.ParseDuration(string(text))
		require.NoError(t, err)
		return fmt.Appendf(nil, "%dms", (d / speedUp).Milliseconds())
	})
	settings := fmt.Appendf(nil, `
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [alerts.yml]
scrape_configs: [{job_name: shop, static_configs: [{targets: ["%s"]}]}]
`, strings.Join(targets, `", "`))
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "alerts.yml"), rules, 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "prometheus.yml"), settings, 0o600))

	free := listen(t)
	p := promServer{t, free.Addr().String(), time.Now()}
	require.NoError(t, free.Close())
	cmd := exec.CommandContext(t.Context(), "prometheus", "--log.level=warn",
		"--web.listen-address="+p.addr, "--config.file="+filepath.Join(dir, "prometheus.yml"), "--storage.tsdb.path="+dir)
	cmd.Stderr = t.Output()
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })

	require.Eventually(t, func() bool {
		up, err := p.ask("query", url.Values{"query": {"up == 1"}})
		return err == nil && len(up) == len(targets)
	}, time.Minute, 200*time.Millisecond, "Prometheus does not scrape the shop")
	return p
}

type series struct {
	Metric map[string]string `json:"metric"`
	Values [][]any           `json:"values"` // those of a range
}

func (p promServer) ask(endpoint string, params url.Values) ([]series, error) {
	resp, err := http.PostForm("http://"+p.addr+"/api/v1/"+endpoint, params)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	var answer struct {
		Error string `json:"error"`
		Data  struct {
			Result []series `json:"result"`
		} `json:"data"`
	}
	if err := json.UnmarshalRead(resp.Body, &answer); err != nil || answer.Error != "" {
		return nil, fmt.Errorf("%v: %s %w", params, answer.Error, err)
	}
	return answer.Data.Result, nil
}

func (p promServer) now(query string) []series {
	p.t.Helper()
	result, err := p.ask("query", url.Values{"query": {query}})
	require.NoError(p.t, err)
	return result
}

// since evaluates the query at each second from then until now, as a graph does.
func (p promServer) since(then time.Time, query string) []series {
	p.t.Helper()
	result, err := p.ask("query_range", url.Values{
		"query": {query}, "start": {then.Format(time.RFC3339Nano)}, "end": {time.Now().Format(time.RFC3339Nano)}, "step": {"1"},
	})
	require.NoError(p.t, err)
	return result
}

// dashboardQueries returns the queries of the dashboard's panels and variables, with "All" chosen.
func dashboardQueries(t *testing.T) []string {
	t.Helper()
	text, err := os.ReadFile(shipped + "dashboard.json")
	require.NoError(t, err)
	filled := strings.NewReplacer("$job", ".+", "$cache", ".+", "$__rate_interval", "4s").Replace(string(text))
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Query string }
		}
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(filled), &dashboard, json.MatchCaseInsensitiveNames(true)))

	var queries []string
	labelValues := regexp.MustCompile(`^label_values\((.+), (\w+)\)$`)
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, labelValues.ReplaceAllString(variable.Query, "count by ($2) ($1)"))
		}
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	require.NotEmpty(t, queries)
	return queries
}
