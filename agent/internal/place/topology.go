package place

import (
	"cmp"
	"math"
	"slices"
)

// distance is how far apart two cards are for one job. A difference in model is
// worst, then having no NVLink between them, then being on different NUMA nodes.
func distance(a, b *Card) int {
	const perPair = 1 << 12 // more than the pairs of any host, so that no sum of lesser faults outweighs a greater one
	apart := 0
	if a.Model != b.Model {
		apart += perPair * perPair
	}
	linked := slices.ContainsFunc(a.State.Links, func(remote string) bool {
		return remote == b.BusID || slices.Contains(b.State.Links, remote) // directly, or through a switch
	})
	if !linked {
		apart += perPair
	}
	if a.NUMANode != b.NUMANode {
		apart++
	}
	return apart
}

// closest picks count candidates on cards that are near each other. The candidates are on different cards, best first.
func closest(candidates []*candidate, count int) []*candidate {
	if count == 1 {
		return candidates[:1]
	}
	const maxSeeds = 16 // more cards than a real host has; trying each of many would take their square
	var best []*candidate
	bestSpread := math.MaxInt
	for seed := range min(len(candidates), maxSeeds) {
		group, spread := growGroup(candidates, seed, count)
		if spread < bestSpread {
			best = group
			bestSpread = spread
		}
	}
	slices.SortFunc(best, func(a, b *candidate) int { return cmp.Compare(a.card.Index, b.card.Index) })
	return best
}

// growGroup starts from one candidate, and keeps adding the one whose card is nearest to the group.
// It also returns the sum of the distances between the group's cards.
func growGroup(candidates []*candidate, seed, count int) (group []*candidate, spread int) {
	group = []*candidate{candidates[seed]}
	rest := slices.Delete(slices.Clone(candidates), seed, seed+1)
	for len(group) < count {
		nearest := 0
		least := math.MaxInt
		for i, other := range rest {
			sum := 0
			for _, member := range group {
				sum += distance(member.card, other.card)
			}
			if sum < least {
				nearest = i
				least = sum
			}
		}
		group = append(group, rest[nearest])
		spread += least
		rest = slices.Delete(rest, nearest, nearest+1)
	}
	return group, spread
}
