"""What the tests drive: fracgpuctl, nvidia-smi, and a Python on a share that runs the code it is sent."""

import json
import os
import subprocess
import sys
import textwrap
import time

TIMESLICE = ("--isolation", "timeslice")
MPS = ("--isolation", "mps")

INTERPRETER = """
import ast, json, os, sys, time
answers, sys.stdout = os.fdopen(os.dup(1), "w"), sys.stderr
os.dup2(2, 1)
MIB = 1 << 20

def fill(allocate, error, step_mib=32):
    held = []
    try:
        while len(held) * step_mib < 16384:
            held.append(allocate(step_mib * MIB))
    except error:
        return held
    raise AssertionError("nothing was refused")

for line in sys.stdin:
    code = ast.parse(json.loads(line))
    last = code.body.pop().value if isinstance(code.body[-1], ast.Expr) else ast.Constant(None, lineno=1, col_offset=0)
    exec(compile(code, "sent", "exec"))
    print(json.dumps(eval(compile(ast.Expression(last), "sent", "eval"))), file=answers, flush=True)
"""

TORCH = """
import torch
def ones(size):
    return torch.ones(size, dtype=torch.uint8, device="cuda")
def train(steps):
    torch.manual_seed(1)
    torch.backends.cudnn.deterministic = True
    nn = torch.nn
    model = nn.Sequential(
        nn.Conv2d(3, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.Flatten(2), nn.Linear(1024, 256),
        nn.TransformerEncoderLayer(256, 4, batch_first=True), nn.Flatten(), nn.Linear(64 * 256, 10),
    ).cuda()
    optimiser = torch.optim.AdamW(model.parameters(), 1e-5)
    images, labels = torch.randn(64, 3, 32, 32).pin_memory(), torch.randint(10, (64,), device="cuda")
    for _ in range(steps):
        with torch.autocast("cuda", torch.bfloat16):
            loss = nn.functional.cross_entropy(model(images.cuda(non_blocking=True)), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return loss.item()
"""


def control(*arguments):
    done = subprocess.run(["fracgpuctl", "-o", "json", *arguments], stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout or "null")


def eventually(check, seconds=15):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"not within {seconds} s"
        time.sleep(0.2)
    return result


def held_mib(pid):
    """What the driver lists for a process, seen from outside its lease."""
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    rows = [line.split(", ") for line in subprocess.check_output(query, text=True).splitlines()]
    return sum(int(memory) for listed, memory in rows if int(listed) == pid)


class Program:
    def __init__(self, arguments, wrapper=(), **variables):
        run = ["fracgpuctl", "run", "--wait", *arguments, "--"] if arguments else []
        command = [*wrapper, *run, sys.executable, "-X", "faulthandler", "-c", INTERPRETER]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=os.environ | variables)
        self.pid, self.lease = self.ask("os.getpid(), os.environ.get('FRACGPU_LEASE')")

    def send(self, code):
        print(json.dumps(textwrap.dedent(code)), file=self.process.stdin, flush=True)

    def hear(self):
        line = self.process.stdout.readline()
        assert line, f"the program has ended with {self.process.wait()}"
        print("it says", line.strip())
        return json.loads(line)

    def ask(self, code):
        """Runs the code, and returns the value of its last line."""
        self.send(code)
        return self.hear()

    def stop(self):
        try:
            self.process.communicate(timeout=5)
        except subprocess.TimeoutExpired:
            self.process.terminate()
            self.process.wait(30)
        print("it has ended with", self.process.returncode)
