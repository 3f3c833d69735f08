package explain

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/fracgpu/fracgpu/agent/internal/place"
)

// findings are statements about cards. Cards of which the same is true are named together.
type findings []finding

type finding struct {
	text    string
	indexes []int
}

func (all *findings) add(c *place.Card, text string) {
	for i := range *all {
		if same := &(*all)[i]; same.text == text {
			same.indexes = append(same.indexes, c.Index)
			return
		}
	}
	*all = append(*all, finding{text: text, indexes: []int{c.Index}})
}

func (all findings) String() string {
	var parts []string
	for _, one := range all {
		if len(one.indexes) == 1 {
			parts = append(parts, fmt.Sprintf("GPU %d %s", one.indexes[0], one.text))
		} else {
			parts = append(parts, fmt.Sprintf("each of GPUs %s %s", formatRanges(one.indexes), one.text))
		}
	}
	return strings.Join(parts, "; ")
}

// formatRanges writes rising numbers as in "0-3,5".
func formatRanges(numbers []int) string {
	var ranges []string
	for len(numbers) > 0 {
		length := 1
		for length < len(numbers) && numbers[length] == numbers[0]+length {
			length++
		}
		text := strconv.Itoa(numbers[0])
		if length > 1 {
			text += "-" + strconv.Itoa(numbers[length-1])
		}
		ranges = append(ranges, text)
		numbers = numbers[length:]
	}
	return strings.Join(ranges, ",")
}
