"""The base class of learners, which transfer knowledge between tasks."""

import os
from typing import Any, ClassVar

import numpy as np

from bandit_lib.core.random_state import draw_seed
from bandit_lib.core.transaction import transactional
from bandit_lib.core.types import FloatArray, IntArray
from bandit_lib.policies.agent import Agent
from bandit_lib.policies.base import Policy


class Learner[T: Policy](Agent):
    """Creates an ordinary policy for each task, and learns from it afterwards.

    ``arms`` and ``seed`` are as for `Policy`, and each task's policy gets ``explore``.

    A subclass sets ``task_type``, and supplies `_create_task`, `_learn_task` and
    `_get_models`. There an arm is an integer index.
    """

    task_type: ClassVar[type[Any]]

    @transactional
    def new_task(self) -> T:
        """Return a policy for a new task. Many tasks may be open at once."""
        task = self._create_task(os.urandom(16).hex(), draw_seed(self._random_state))
        task._explore, task._is_seeded = self._explore, self._is_seeded
        return task

    @transactional
    def learn(self, task: T) -> None:
        """Learn from a task. If it goes on, call this again: no pull counts twice.

        ``task`` is a policy that `new_task` returned.
        """
        if not isinstance(task, self.task_type):
            raise TypeError(
                f"learn takes a task from {type(self).__name__}.new_task(), not "
                f"{type(task).__name__}"
            )
        with task._update_lock:
            location = " in this task (add it to the learner with add_arm)"
            indices = [self._arms.get_index(arm, location) for arm in task._arms.names]
            self._learn_task(task, np.array(indices))

    @property
    @transactional
    def models(self) -> FloatArray:
        """The estimated means, as an array of models × arms."""
        return self._get_models()[:, self._arms.active_indices]

    def _create_task(self, task_id: str, seed: int) -> T:
        """Return a task that stores ``task_id``. No decision may depend on that ID."""
        raise NotImplementedError

    def _learn_task(self, task: T, arm_indices: IntArray) -> None:
        """Learn from ``task``, whose arm i is the learner's arm ``arm_indices[i]``."""
        raise NotImplementedError

    def _get_models(self) -> FloatArray:
        """Return models × arms, removed arms included; no rows if none is estimated."""
        raise NotImplementedError
