package family

import (
	"strings"
	"testing"
)

const session = "/user.slice/user-1000.slice/session-4.scope"

func TestOnlyAProcessOfALoginMayLeaveItsCgroup(t *testing.T) {
	for name, c := range map[string]struct {
		text     string
		mayLeave bool
		slice    string
	}{
		"login on v2":   {"0::" + session + "\n", true, "user-1000.slice"},
		"login on v1":   {"9:cpuset:/\n5:devices:/user.slice\n4:memory:" + session + "\n1:name=systemd:" + session + "\n", true, "user-1000.slice"},
		"service on v2": {"0::/system.slice/jupyterhub.service\n", false, "system.slice"},
		"Docker on v1":  {"4:memory:/docker/3f2a\n1:name=systemd:/docker/3f2a\n", false, ""},
		"Slurm on v1":   {"4:memory:/slurm/uid_1000/job_7/step_0\n1:name=systemd:/system.slice/slurmd.service\n", false, "system.slice"},
		// pam_slurm_adopt moves a login into the job in some hierarchies only.
		"login adopted by Slurm": {"4:memory:/slurm/uid_1000/job_7/step_extern\n1:name=systemd:" + session + "\n0::" + session + "\n", false, "user-1000.slice"},
		"a name like the slice":  {"0::/user.slice.other/job\n", false, ""},
	} {
		m := parseMembership(c.text)
		if m.mayLeave() != c.mayLeave || m.slice() != c.slice {
			t.Errorf("%s: may leave %t, slice %q", name, m.mayLeave(), m.slice())
		}
	}
}

func FuzzMembership(f *testing.F) {
	f.Add("4:memory:/slurm/a:b\n0::" + session + "\n")
	f.Fuzz(func(t *testing.T, text string) {
		if slice := parseMembership(text).slice(); strings.Contains(slice, "/") || !strings.Contains(text, slice) {
			t.Errorf("slice %q", slice)
		}
	})
}
