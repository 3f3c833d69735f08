package config

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/fracgpu/fracgpu/internal/gpu"
)

// A valid configuration can still have rules that bind nobody. These functions say which, in sentences.

// Accounts says which users and groups the host has.
type Accounts interface {
	HasUser(name string) bool
	HasGroup(name string) bool
}

// UnknownNames reports the users and groups that the configuration names, and that the host does not have.
// A number always passes, since a process can have an id that has no name.
func (c *Config) UnknownNames(accounts Accounts) []string {
	var found []string
	checkGroups := func(key string, groups []string, effect string) {
		for _, group := range groups {
			if !isNumber(group) && !accounts.HasGroup(group) {
				found = append(found, fmt.Sprintf("%s: this host has no group %q, so %s", key, group, effect))
			}
		}
	}
	if group := c.Access.AdminGroup; group != Default().Access.AdminGroup && group != "" {
		checkGroups("access.admin_group", []string{group}, "only root is an admin")
	}
	checkGroups("access.groups", c.Access.Groups, "it lets nobody in")
	for _, team := range slices.Sorted(maps.Keys(c.Policy.Teams)) {
		checkGroups("policy.teams."+string(team), c.Policy.groupsOf(team), "it puts nobody under the team's caps")
	}
	for _, class := range slices.Sorted(maps.Keys(c.Policy.Classes)) {
		checkGroups("policy.classes."+string(class), c.Policy.Classes[class].Groups, "it lets nobody use the class")
	}
	for _, name := range slices.Sorted(maps.Keys(c.Policy.Users)) {
		if !isNumber(name) && !accounts.HasUser(name) {
			found = append(found, fmt.Sprintf("policy.users: this host has no user %q, so those caps bind nobody", name))
		}
	}
	return found
}

func isNumber(text string) bool {
	_, err := strconv.ParseUint(text, 10, 32)
	return err == nil
}

// UnusedPrices reports the prices that match none of the host's models.
func (c *Config) UnusedPrices(models []string) []string {
	models = slices.Compact(slices.Sorted(slices.Values(models)))
	models = slices.DeleteFunc(models, func(model string) bool { return model == "" })
	var found []string
	for _, name := range slices.Sorted(maps.Keys(c.Policy.Prices)) {
		if !slices.ContainsFunc(models, func(model string) bool { return gpu.Card{Model: model}.IsModel(name) }) {
			found = append(found, fmt.Sprintf("policy.prices: %q matches no card; this host has %s", name, strings.Join(models, ", ")))
		}
	}
	return found
}

// OpenClasses reports, on a host with teams, the classes that are never preempted and that anyone may use.
func (c *Config) OpenClasses() []string {
	if len(c.Policy.Teams) == 0 {
		return nil
	}
	var open []string
	for _, name := range slices.Sorted(maps.Keys(c.Policy.Classes)) {
		if class := c.Policy.Classes[name]; !class.Preemptible && len(class.Groups) == 0 {
			open = append(open, string(name))
		}
	}
	if len(open) == 0 {
		return nil
	}
	return []string{"teams are set up, but any user may take a class that is never preempted: " + strings.Join(open, ", ")}
}

// Diff returns the top-level keys in which two configurations differ.
func Diff(a, b *Config) []string {
	var keys []string
	for field, value := range reflect.ValueOf(*a).Fields() {
		if !reflect.DeepEqual(value.Interface(), reflect.ValueOf(*b).FieldByIndex(field.Index).Interface()) {
			keys = append(keys, field.Tag.Get("yaml"))
		}
	}
	return keys
}
