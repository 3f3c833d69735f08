package ledger

import (
	"cmp"
	"math"
	"slices"
)

// distance is how far apart two cards are for one job. A difference in model is
// worst, then having no NVLink between them, then being on different NUMA nodes.
func distance(a, b *card) int {
	const perPair = 1 << 12 // more than the pairs of any host, so that no sum of lesser faults outweighs a greater one
	apart := 0
	if a.facts.Model != b.facts.Model {
		apart += perPair * perPair
	}
	linked := slices.ContainsFunc(a.state.Links, func(remote string) bool {
		return remote == b.facts.BusID || slices.Contains(b.state.Links, remote) // directly, or through a switch
	})
	if !linked {
		apart += perPair
	}
	if a.facts.NUMANode != b.facts.NUMANode {
		apart++
	}
	return apart
}

// closest picks count offers on cards that are near each other. The offers are on different cards, best first.
// It grows a group from each card in turn, always by the card that is nearest to the group.
func closest(offers []offer, count int) []offer {
	if count == 1 {
		return offers[:1]
	}
	var best []offer
	bestSpread := math.MaxInt
	const maxSeeds = 16 // more cards than a real host has; trying each of many would take their square
	for seed := range min(len(offers), maxSeeds) {
		group, rest, spread := []offer{offers[seed]}, slices.Delete(slices.Clone(offers), seed, seed+1), 0
		for len(group) < count {
			nearest, least := 0, math.MaxInt
			for i, candidate := range rest {
				sum := 0
				for _, member := range group {
					sum += distance(member.room.card, candidate.room.card)
				}
				if sum < least {
					nearest, least = i, sum
				}
			}
			group, spread = append(group, rest[nearest]), spread+least
			rest = slices.Delete(rest, nearest, nearest+1)
		}
		if spread < bestSpread {
			best, bestSpread = group, spread
		}
	}
	slices.SortFunc(best, func(a, b offer) int { return cmp.Compare(a.room.facts.Index, b.room.facts.Index) })
	return best
}
