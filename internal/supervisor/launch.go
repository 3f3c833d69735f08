package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/fracgpu/fracgpu/api"
	fracgpuv1 "github.com/fracgpu/fracgpu/api/fracgpu/v1"
)

// The hidden commands of fracgpuctl that this package starts.
const (
	SuperviseCommand = "supervise-job" // FOLDER [RETRY]: calls Run
	StartCommand     = "start-task"    // LEASE -- CMD...: attaches to the lease, and becomes the command
)

// A new supervisor writes the daemon's answer to this descriptor, as a google.rpc.Status whose further lines may be notes for the user.
const answerFile = 3

// Launch leaves a supervisor for the job in the folder, and returns once the daemon has answered it.
func Launch(socket string, folder Folder, retry string) (notes []string, err error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	log, err := openLog(folder.path("supervisor.log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	answers, answer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer answers.Close()
	closeInheritedOnExec()
	command := exec.Command(self, SuperviseCommand, "--socket", socket, string(folder), retry)
	command.Dir = "/"
	command.Env = WithoutLease(os.Environ())
	command.Stderr = log
	command.ExtraFiles = []*os.File{answer}
	command.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err = command.Start()
	answer.Close()
	if err != nil {
		return nil, err
	}
	content, _ := io.ReadAll(answers)
	result := &statuspb.Status{}
	if err := proto.Unmarshal(content, result); err != nil || result.GetMessage() == "" {
		return nil, fmt.Errorf("the job's supervisor has ended without an answer; see %s", log.Name())
	}
	if err := status.ErrorProto(result); err != nil {
		return nil, err
	}
	return strings.Split(result.GetMessage(), "\n")[1:], nil
}

const accepted = "accepted"

// closeInheritedOnExec keeps the supervisor from holding a pipe of the caller's open, which would make a logout hang.
func closeInheritedOnExec() {
	entries, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		if descriptor, _ := strconv.Atoi(entry.Name()); descriptor > 2 {
			syscall.CloseOnExec(descriptor)
		}
	}
}

// WithoutLease drops the variables that would tie a job to the lease or the replica in which it was submitted.
func WithoutLease(env []string) []string {
	return slices.DeleteFunc(env, func(entry string) bool {
		return strings.HasPrefix(entry, "FRACGPU_LEASE") || strings.HasPrefix(entry, "FRACGPU_REPLICA")
	})
}

// Run is the supervisor. It submits the job, tells its launcher, and works until the job is over.
func Run(client *api.Client, socket string, folder Folder, retry string) error {
	// These are caught and not ignored, so that the commands get them at their defaults.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGPIPE)
	signal.Reset(syscall.SIGTERM)
	submission, request, err := folder.Load()
	var response *fracgpuv1.SubmitJobResponse
	if err == nil {
		request.Retry = retry
		response, err = submit(client, request)
	}
	lines := append([]string{accepted, response.GetWarning()}, response.GetHints()...)
	result := status.New(codes.OK, strings.Join(lines, "\n"))
	if err != nil {
		result = status.Convert(err)
	}
	content, _ := proto.Marshal(result.Proto())
	answer := os.NewFile(answerFile, "answer")
	_, _ = answer.Write(content) // the launcher may have been interrupted, and the job stands all the same
	answer.Close()
	if err != nil {
		return err
	}
	s := &supervisor{client: client, socket: socket, job: request.GetId(), folder: folder, submission: submission, known: map[string]bool{}}
	return s.run()
}

// submit rides through a restart of the daemon.
func submit(client *api.Client, request *fracgpuv1.SubmitJobRequest) (*fracgpuv1.SubmitJobResponse, error) {
	for deadline := time.Now().Add(15 * time.Second); ; time.Sleep(50 * time.Millisecond) {
		response, err := client.SubmitJob(context.Background(), request)
		if status.Code(err) == codes.Unimplemented {
			return nil, errors.New("the running fracgpud is too old for jobs; restart it")
		}
		if status.Code(err) != codes.Unavailable || time.Now().After(deadline) {
			return response, err
		}
	}
}
