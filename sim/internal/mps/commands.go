package mps

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	sizePattern = regexp.MustCompile(`^(\d{1,7})([GM])B?$`)
	namePattern = regexp.MustCompile(`^[a-z0-9_]{1,64}$`)
	errCommand  = errors.New("invalid command")
)

func parseSize(text string) (int, error) {
	parts := sizePattern.FindStringSubmatch(text)
	if parts == nil {
		return 0, fmt.Errorf("invalid size %q", text)
	}
	mib, _ := strconv.Atoi(parts[1])
	if parts[2] == "G" {
		mib *= 1024
	}
	return mib, nil
}

func (d *daemon) command(message Message) (string, error) {
	if message.V3 != d.v3 || len(message.Command) == 0 {
		return "", errCommand
	}
	var words []string
	options := map[string]string{}
	for _, word := range message.Command {
		if name, value, _ := strings.Cut(word, "="); strings.HasPrefix(word, "--") {
			options[name] = value
		} else {
			words = append(words, word)
		}
	}
	words = append(words, "", "", "", "", "")
	if d.v3 {
		return d.commandV3(words, options)
	}
	return d.commandV2(words)
}

func (d *daemon) clients() []*client {
	if d.server == nil {
		return nil
	}
	return d.server.clients
}

func (d *daemon) eachClient(line func(*client) string) string {
	var lines string
	for _, c := range d.clients() {
		lines += line(c) + "\n"
	}
	return lines
}

func (s *server) status() string {
	if s.faulted {
		return "FAULT"
	}
	return "ACTIVE"
}

func (d *daemon) terminate(pid string) error {
	for _, c := range d.clients() {
		if strconv.Itoa(c.pid) == pid {
			c.busy = false
			return c.conn.Send(Answer{Error: "MPS client has been terminated by the server"})
		}
	}
	return errors.New("no such client")
}

func (d *daemon) drain() {
	for len(d.clients()) > 0 {
		d.changed.Wait()
	}
	d.stopServer()
}

func (d *daemon) commandV2(words []string) (string, error) {
	verb, args := words[0], words[1:]
	if verb == "get_server_status" && d.branch == 535 {
		return fmt.Sprintf("Unknown command %q\n", verb), nil
	}
	switch verb {
	case "quit":
		d.drain()
		return "", nil
	case "start_server":
		uid, err := strconv.Atoi(args[1])
		if err != nil || args[0] != "-uid" {
			return "", errCommand
		}
		_ = d.startServer(uid) // the command succeeds even if the server exits at once
		return "", nil
	case "get_server_list":
		if d.server == nil {
			return "", nil
		}
		return fmt.Sprintln(d.server.pid), nil
	case "ps":
		return "PID SERVER DEVICE\n" + d.eachClient(func(c *client) string { return fmt.Sprint(c.pid, d.server.pid, " ", d.device) }), nil
	}
	if plain := strings.Replace(verb, "_default_", "_", 1); plain != verb {
		return d.limitCommand(&d.defaults, plain, args)
	}
	if d.server == nil || args[0] != strconv.Itoa(d.server.pid) {
		return fmt.Sprintf("Server %s not found\n", args[0]), nil
	}
	switch verb {
	case "get_server_status":
		return d.server.status() + "\n", nil
	case "get_client_list":
		return d.eachClient(func(c *client) string { return strconv.Itoa(c.pid) }), nil
	case "terminate_client":
		return "0\n", d.terminate(args[1])
	}
	return d.limitCommand(&d.server.limits, verb, args[1:])
}

func (d *daemon) limitCommand(l *limits, verb string, args []string) (output string, err error) {
	switch verb {
	case "set_active_thread_percentage":
		l.threads, err = strconv.Atoi(args[0])
	case "get_active_thread_percentage":
		if output = fmt.Sprintf("%d.0\n", l.threads); l.threads == 0 {
			output = "100.0\n"
		}
	case "set_device_pinned_mem_limit":
		if args[0] == "0" || args[0] == d.device { // a wrong device is ignored without an error
			l.memoryMiB, err = parseSize(args[1])
		}
	case "get_device_pinned_mem_limit":
		output = fmt.Sprintf("%dM\n", l.memoryMiB)
	default:
		err = errCommand
	}
	return output, err
}

func (d *daemon) commandV3(words []string, options map[string]string) (string, error) {
	name := words[2]
	_, force := options["--force"]
	switch strings.TrimSpace(words[0] + " " + words[1]) {
	case "-q":
		d.drain()
		return "", nil
	case "server create":
		if !namePattern.MatchString(name) || d.serverName != "" || options["--allowed-devices"] != d.device {
			return "", errors.New("invalid name or device, or the server exists")
		}
		d.serverName = name
		if _, err := d.listen(filepath.Join(d.pipes, name, "default"), nil); err != nil || d.otherV3 {
			return "", err
		}
		return "", d.startServer(os.Getuid())
	case "server set":
		if name != d.serverName {
			return "", errors.New("no such server")
		}
		return "", d.defaults.set(options)
	case "server list":
		switch {
		case d.otherV3 && d.server != nil && d.server.faulted:
			return fmt.Sprintln(d.serverName, d.server.pid, "Fault"), nil
		case d.otherV3:
			return fmt.Sprintln(d.serverName, "-", "Ready"), nil
		case d.server == nil:
			return "", nil
		}
		return fmt.Sprintln(d.serverName, d.server.pid, d.server.status()), nil
	case "server delete":
		if name != d.serverName || (len(d.clients()) > 0 && !force) {
			return "", errors.New("no such server, or it has clients")
		}
		d.serverName = ""
		d.stopServer()
		return "", nil
	case "client list":
		return d.eachClient(func(c *client) string {
			space := "default"
			if c.namespace != nil {
				space = c.namespace.name
			}
			return fmt.Sprintf("%d,%s,%s,%s,fracgpu-sim", c.pid, d.serverName, d.device, space)
		}), nil
	case "client terminate":
		return "", d.terminate(name)
	}
	if words[0] != "namespace" {
		return "", errCommand
	}
	if d.serverName == "" || (options["--server"] != d.serverName && words[3] != d.serverName) {
		return "", errors.New("no such server")
	}
	return d.namespaceCommand(words[1], name, options, force)
}

func (d *daemon) namespaceCommand(verb, name string, options map[string]string, force bool) (output string, err error) {
	space, dir := d.namespaces[name], filepath.Join(d.pipes, d.serverName, name)
	switch {
	case !namePattern.MatchString(name) || (space == nil) != (verb == "create"):
		return "", errors.New("invalid namespace, or it exists")
	case d.otherV3 && strings.Contains(name, "_"):
		return "", errors.New("invalid namespace")
	case verb == "create":
		space = &namespace{name: name}
		if space.listener, err = d.listen(dir, space); err == nil {
			d.namespaces[name] = space
		}
	case verb == "get":
		output = dir + "\n"
	case verb == "set":
		if slices.ContainsFunc(d.clients(), func(c *client) bool { return c.namespace == space }) {
			return "", errors.New("the namespace has clients")
		}
		err = space.set(options)
	case verb == "delete":
		for _, c := range slices.Clone(d.clients()) {
			if c.namespace == space && !force {
				return "", errors.New("the namespace has clients")
			} else if c.namespace == space {
				_ = d.terminate(strconv.Itoa(c.pid))
			}
		}
		delete(d.namespaces, name)
		err = errors.Join(space.listener.Close(), os.RemoveAll(dir))
	default:
		err = errCommand
	}
	return output, err
}

// set takes the limits that a v3 command's options name.
func (l *limits) set(options map[string]string) (err error) {
	if size, given := options["--pinned-memory-limit"]; given {
		l.memoryMiB, err = parseSize(size)
	}
	if percent, given := options["--active-thread-percentage"]; given && err == nil {
		l.threads, err = strconv.Atoi(percent)
	}
	return err
}
