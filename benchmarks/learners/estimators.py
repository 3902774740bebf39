"""Measures each estimator's bias and variance, on a steady linear reward with little noise."""

import numpy as np
from simulation import CLICKS, unit_box

import streambandit as sb
from streambandit.policies.bandit_gradient import estimate_gradient
from streambandit.policies.estimators import arm_estimate

SLOPE = np.array([0.2, -0.15, 0.1, -0.05])
LEVEL, NOISE = 0.6, 0.01
WARM_UP, DRAWS = 1000, 100_000
COVARIANCE = [[1, 0.5, 0, 0], [0.5, 1, 0, 0], [0, 0, 0.5, 0], [0, 0, 0, 0.25]]
ARM_MEANS, ARM_CHANCES = np.array([0.3, 0.5, 0.6, 0.8]), np.array([0.1, 0.2, 0.3, 0.4])


def gradient_estimates(options, doubly_robust, random):
    """What bandit-gradient itself would step along, once it has had time to fit its regression."""
    policy = {"name": "bandit-gradient", "doubly_robust": doubly_robust, **options}
    agent = sb.Agent(sb.Config(actions=unit_box(len(SLOPE)), reward=CLICKS, policy=policy, seed=1))

    def decide(count):
        ids, actions, _ = agent.decide_many(count)
        points = np.column_stack(list(actions.values()))
        return ids, LEVEL + (points - 0.5) @ SLOPE + random.normal(0, NOISE, count)

    for _ in range(WARM_UP):
        agent.reward_many(*decide(1))
    _, rewards = decide(DRAWS)
    engine, estimates = agent.engine, np.empty((DRAWS, len(SLOPE)))
    lockers = engine.ledger.lockers
    memos = lockers.contents[lockers.by_slot[engine.slots[:DRAWS]], -engine.policy.memo_size :]
    for memo, reward, estimate in zip(memos, rewards, estimates, strict=True):
        estimate_gradient(memo, reward, estimate)
    return estimates


def arm_estimates(doubly_robust, random):
    arms = random.choice(len(ARM_MEANS), WARM_UP + DRAWS, p=ARM_CHANCES)
    rewards = ARM_MEANS[arms] + random.normal(0, NOISE, len(arms))
    predictions = doubly_robust * np.bincount(arms[:WARM_UP], rewards[:WARM_UP]) / np.bincount(arms[:WARM_UP])
    return np.array(
        [
            [
                arm_estimate(predictions[arm], arm == played, reward, chance)
                for arm, chance in enumerate(ARM_CHANCES)
            ]
            for played, reward in zip(arms[WARM_UP:], rewards[WARM_UP:], strict=True)
        ]
    )


def report(name, truth, plain, robust):
    biases = [np.abs((e.mean(axis=0) - truth) / e.std(axis=0)).max() * DRAWS**0.5 for e in (plain, robust)]
    before, after = plain.var(axis=0).sum(), robust.var(axis=0).sum()
    variances = f"{before:.3g} | {after:.3g} | {before / after:,.0f}x"
    print(f"| {name} | {biases[0]:.1f} | {biases[1]:.1f} | {variances} |")


def main():
    random = np.random.default_rng(0)
    print("| Estimator | Bias, plain | doubly robust | Variance, plain | doubly robust | Cut |")
    for name, extra in {"coordinate": {}, "sphere": {}, "covariance": {"covariance": COVARIANCE}}.items():
        options = {"estimator": name, **extra}
        report(name, SLOPE, *(gradient_estimates(options, robust, random) for robust in (False, True)))
    report("arms", ARM_MEANS, *(arm_estimates(robust, random) for robust in (False, True)))


if __name__ == "__main__":
    main()
