// Package markdown prints tables.
package markdown

import (
	"fmt"
	"slices"
	"strings"
)

// Header starts a table.
func Header(columns ...string) {
	fmt.Println()
	Row(columns...)
	Row(slices.Repeat([]string{"---"}, len(columns))...)
}

// Row prints one line of a table.
func Row(cells ...string) { fmt.Println("| " + strings.Join(cells, " | ") + " |") }

// Must words a verdict so that a miss stands out.
func Must(bar string, met bool) string {
	if met {
		return bar + ": met"
	}
	return bar + ": **MISSED**"
}
