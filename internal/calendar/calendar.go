// Package calendar divides time into days, weeks and months, and reads times as people type them. A time's own zone counts.
package calendar

import (
	"iter"
	"time"
)

// StartOfDay returns the midnight before t.
func StartOfDay(t time.Time) time.Time {
	year, month, day := t.Date()
	return time.Date(year, month, day, 0, 0, 0, 0, t.Location())
}

// StartOfWeek returns the start of the Monday before t.
func StartOfWeek(t time.Time) time.Time {
	sinceMonday := (int(t.Weekday()) + 6) % 7
	return StartOfDay(t.AddDate(0, 0, -sinceMonday))
}

// StartOfMonth returns the start of the first day of t's month.
func StartOfMonth(t time.Time) time.Time { return StartOfDay(t.AddDate(0, 0, 1-t.Day())) }

// Days yields each day that the period touches, as 2006-01-02, and how much of the period lies in it.
func Days(from, to time.Time) iter.Seq2[string, time.Duration] {
	return func(yield func(string, time.Duration) bool) {
		for {
			end := StartOfDay(from.AddDate(0, 0, 1))
			if !end.After(from) { // the clocks go forward at midnight here, so the day ends an hour after this
				end = end.Add(time.Hour)
			}
			if !end.Before(to) {
				yield(from.Format(time.DateOnly), max(to.Sub(from), 0))
				return
			}
			if !yield(from.Format(time.DateOnly), end.Sub(from)) {
				return
			}
			from = end
		}
	}
}

// Format words a time for people, with its zone.
func Format(t time.Time) string {
	if t.Second() != 0 {
		return t.Format("Mon Jan 2 15:04:05 MST")
	}
	return t.Format("Mon Jan 2 15:04 MST")
}
