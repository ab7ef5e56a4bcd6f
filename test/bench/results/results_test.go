package results

import (
	"encoding/xml"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

var ours, theirs = Key{"drain", "a", Rate}, Key{"drain", "b<", Rate}

func runs(key Key, began string, values ...float64) Series {
	return Series{Key: key, Values: values, Began: began, Workload: "small"}
}

func TestNewRunsReplaceOnlyWhatTheyMakeStale(t *testing.T) {
	var set Set
	other := Key{"latency", "a", P50}
	for _, s := range []Series{runs(ours, "1", 5), runs(theirs, "1", 7), runs(other, "1", 1), runs(ours, "2", 10), runs(ours, "2", 30)} {
		set.Add(s)
	}
	if set.Median(ours) != 20 || set.Median(theirs) != 7 {
		t.Fatalf("after a second set of runs: %v", set)
	}
	larger := runs(ours, "3", 40)
	larger.Workload = "large"
	set.Add(larger)
	if set.Median(ours) != 40 || set.Get(theirs).Values != nil || set.Median(other) != 1 {
		t.Fatalf("after another workload: %v", set)
	}

	path := filepath.Join(t.TempDir(), "results.json")
	if err := set.Save(path); err != nil {
		t.Fatal(err)
	}
	if loaded, err := Load(path); err != nil || !reflect.DeepEqual(loaded, set) {
		t.Fatalf("loaded %v, %v; want %v", loaded, err, set)
	}
}

func TestAFigureThatWasNotMeasuredIsNeverMet(t *testing.T) {
	set := Set{runs(ours, "1", 3, 1, 2)}
	for _, c := range []struct {
		key      Key
		relation string
		bound    float64
		want     string
	}{
		{ours, ">=", 2, "met"}, {ours, ">", 2, "MISSED"}, {ours, ">", 1, "met"}, {ours, ">=", 3, "MISSED"},
		{ours, "<=", 2, "met"}, {ours, "<", 2, "MISSED"}, {ours, "<", 3, "met"}, {ours, "<=", 1, "MISSED"},
		{theirs, "<", 1, "not measured"},
	} {
		var out strings.Builder
		missed := set.Judge(&out, []Target{{Figure: func(s Set) float64 { return s.Median(c.key) }, Relation: c.relation, Bound: c.bound}})
		if !strings.HasSuffix(out.String(), "  "+c.want+"\n") || missed == 1 != (c.want == "MISSED") {
			t.Errorf("%v: %d missed in\n%s", c, missed, &out)
		}
	}
}

func TestBarsAreInProportion(t *testing.T) {
	set := Set{runs(ours, "1", 300), runs(theirs, "1", 100)}
	chart := set.Chart([][]Panel{{{"Rate", Rate, []string{"drain", "absent"}}}}, []Bar{{"a", "red"}, {"b<", "blue"}, {"c", "grey"}})
	var svg struct {
		Rects []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
		Texts []string `xml:"text"`
	}
	if err := xml.Unmarshal([]byte(chart), &svg); err != nil {
		t.Fatal(err)
	}
	if len(svg.Rects) != 3 || svg.Rects[1].Width != "195" || svg.Rects[2].Width != "65" || slices.Contains(svg.Texts, "absent") {
		t.Fatalf("the chart is\n%s", chart)
	}
}
