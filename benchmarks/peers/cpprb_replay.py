"""Read a buffer's layout, and print cpprb's median CPU time to sample and update each batch."""

import json
import sys
import time

import cpprb
import numpy as np

request, rng = json.load(sys.stdin), np.random.default_rng(0)
shapes = request["shapes"]
layout = {name: {"shape": tuple(shape) or 1} for name, shape in shapes.items()}
buffer = cpprb.PrioritizedReplayBuffer(request["capacity"], layout, alpha=0.6)
chunk = {name: rng.random((10_000, *shape), np.float32) for name, shape in shapes.items()}
for _ in range(request["capacity"] // 10_000):
    buffer.add(**chunk)
medians_s = []
for batch_size in request["batch_sizes"]:
    durations_s = []
    for errors in rng.random((1000, batch_size), np.float32):
        start_s = time.process_time()
        buffer.update_priorities(buffer.sample(batch_size, 0.6)["indexes"], errors)
        durations_s.append(time.process_time() - start_s)
    medians_s.append(np.median(durations_s))
json.dump(medians_s, sys.stdout)
