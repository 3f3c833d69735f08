package gpu

import (
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/fracgpu/fracgpu/internal/pci"
)

// Is reports whether text is the card's index, UUID or PCI address.
func (c Card) Is(text string) bool {
	switch {
	case text == "":
		return false
	case strings.Contains(text, ":"):
		return pci.Address(text) == pci.Address(c.BusID)
	}
	return text == strconv.Itoa(c.Index) || strings.EqualFold(text, c.UUID)
}

// IsAmong reports whether a list with commas names the card.
func (c Card) IsAmong(list string) bool {
	return slices.ContainsFunc(strings.Split(list, ","), func(name string) bool { return c.Is(strings.TrimSpace(name)) })
}

// IsModel reports whether every word of text is a word of the card's model, or two neighbouring words
// run together. So "a100 80gb" and "RTX4090" match, and "L4" does not match an L40S.
func (c Card) IsModel(text string) bool {
	have, want := words(c.Model), words(text)
	for i, count := 1, len(have); i < count; i++ {
		have = append(have, have[i-1]+have[i])
	}
	return len(want) > 0 && !slices.ContainsFunc(want, func(word string) bool { return !slices.Contains(have, word) })
}

func words(text string) []string {
	return strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}
