"""ChainerRL's DQN must learn to balance CartPole: kusari run conformance/chainerrl_dqn.py"""

import sys

import chainer
import chainer.functions as F
import chainerrl
import gym
import numpy as np

GOAL = 195  # the mean length of an episode at which CartPole-v0 counts as solved


def make_agent(env):
    q_function = chainerrl.q_functions.FCStateQFunctionWithDiscreteAction(
        4, env.action_space.n, n_hidden_channels=64, n_hidden_layers=2, nonlinearity=F.tanh
    )
    return chainerrl.agents.DQN(
        q_function,
        chainer.optimizers.Adam().setup(q_function),
        chainerrl.replay_buffer.ReplayBuffer(50_000),
        gamma=0.95,
        explorer=chainerrl.explorers.ConstantEpsilonGreedy(0.3, lambda: np.random.randint(2)),
        replay_start_size=500,
        target_update_interval=100,
        phi=lambda x: x.astype(np.float32),
    )


def train_episode(agent, env):
    observation, reward, done = env.reset(), 0, False
    while not done:
        observation, reward, done, info = env.step(agent.act_and_train(observation, reward))
    agent.stop_episode_and_train(observation, reward, not info.get("TimeLimit.truncated"))


def score(agent, env, episodes):
    return np.mean(
        chainerrl.experiments.evaluator.run_evaluation_episodes(env, agent, None, episodes)
    )


def main():
    chainerrl.misc.set_random_seed(0)
    env = gym.make("CartPole-v0")
    env.seed(0)
    agent = make_agent(env)
    for episode in range(1, 501):
        train_episode(agent, env)
        if episode % 10 == 0 and score(agent, env, 3) >= GOAL <= (mean := score(agent, env, 100)):
            print(f"Solved after {episode} episodes: {mean:.1f} steps over 100 more.")
            return 0
    print("Not solved in 500 episodes.")
    return 1


if __name__ == "__main__":
    sys.exit(main())
