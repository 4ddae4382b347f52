"""ChainerRL's A3C must learn a task that needs its LSTM's memory.

Usage: kusari run conformance/chainerrl_recurrent.py

An episode shows one of two cues, then blanks. The last action earns 1 if it names the cue.
"""

import sys

import chainer
import chainer.links as L
import chainerrl
import numpy as np
from chainerrl.agents import a3c

BLANKS = 3
UNITS = 16
CUES = np.eye(3, dtype=np.float32)  # the third is the blank


def make_agent():
    model = a3c.A3CSharedModel(
        shared=L.LSTM(len(CUES), UNITS),
        pi=chainerrl.policies.FCSoftmaxPolicy(UNITS, 2),
        v=chainerrl.v_functions.FCVFunction(UNITS),
    )
    optimizer = chainer.optimizers.Adam(0.01).setup(model)
    # Updates inside an episode make the agent cut the graph behind its state.
    return a3c.A3C(model, optimizer, t_max=BLANKS, gamma=1, act_deterministically=True)


def play(act, cue):
    for shown in [cue] + [2] * BLANKS:
        action = act(CUES[shown])
    return float(action == cue)


def main():
    chainerrl.misc.set_random_seed(0)
    agent = make_agent()
    for episode in range(1, 2001):
        reward = play(lambda x: agent.act_and_train(x, 0), np.random.randint(2))
        agent.stop_episode_and_train(CUES[2], reward, done=True)
        if episode % 50 == 0:
            scores = []
            for cue in 0, 1:
                scores.append(play(agent.act, cue))
                agent.stop_episode()
            if all(scores):
                print(f"Both cues are remembered after {episode} episodes.")
                return 0
    print("Not learned in 2,000 episodes.")
    return 1


if __name__ == "__main__":
    sys.exit(main())
