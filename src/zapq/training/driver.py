"""The one training loop, for every agent: advance, log, evaluate, checkpoint, stop."""

import math
import shlex
import sys
import warnings
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np

from zapq.envs import Task
from zapq.errors import TrainingError
from zapq.runs import RunFolder
from zapq.runs.metrics import MetricsWriter, Row
from zapq.state import State
from zapq.training.agent import Agent, AgentConfig
from zapq.training.checkpoint_timer import CheckpointTimer
from zapq.training.display import Display
from zapq.training.history import History
from zapq.training.judge import Judge
from zapq.training.policy import Policy
from zapq.training.run import Run
from zapq.training.signals import Interrupted, Interruption

STEPS_DONE = "all the steps were taken"
CAP_REACHED = "it reached the cap, max_steps"
CALLBACK_STOPPED = "the callback asked it to"


@dataclass(frozen=True)
class Progress:
    """What a callback receives with each row of metrics."""

    metrics: Row
    policy: Policy

    @property
    def steps(self) -> int:
        return int(self.metrics["steps"])


Callback = Callable[[Progress], bool | None]
"""Return True to stop the run."""


class Driver:
    def __init__(
        self,
        config: AgentConfig,
        task: Task,
        agent: Agent,
        record: dict[str, Any],
        *,
        folder: RunFolder | None,
        callback: Callback | None,
        show_progress: bool,
    ) -> None:
        self._config = config
        self._task = task
        self._agent = agent
        self._record = record
        self._folder = folder
        self._callback = callback
        self._show_progress = show_progress
        self._interruption = Interruption()
        self._judge = Judge(config, task, self._while_evaluating)
        self._history = History(task.frame_skip)
        self._total_steps = config.steps or config.max_steps
        self._log_at = config.next_log(0)
        self._evaluate_at = config.next_evaluation(0)
        self._callback_stopped = False
        self._writer: MetricsWriter | None = None
        self._display: Display | None = None

    def restore(self, state: State) -> None:
        agent = self._agent
        agent.restore(state["agent"])
        self._judge.restore(state["judge"])
        self._history.restore(state["history"])
        self._log_at, self._evaluate_at = state["log_at"], state["evaluate_at"]
        if agent.envs and not agent.envs.restore(state["envs"]):
            agent.begin_episodes()
            warnings.warn(
                f"{self._task.name} did not replay identically from its seed, so the run goes on "
                "with fresh episodes. All that was learned is kept.",
                stacklevel=2,
            )

    def run(self) -> Run:
        with ExitStack() as stack:
            stack.enter_context(closing(self._judge))
            if self._folder:
                stack.enter_context(self._interruption.deferring())
                with self._folder.reporting_failures():
                    self._folder.reopen()
                    self._folder.write_config(self._record)
                    self._writer = MetricsWriter(self._folder.path, self._history.rows)
            if self._show_progress:
                open_ended = self._config.steps is None
                self._display = Display(self._total_steps, open_ended, self._task.frame_skip)
                stack.callback(self._display.close)
            try:
                return self._finish(self._train())
            except Interrupted:
                print(self._how_to_resume(), file=sys.stderr)
                raise self._interruption.as_exception() from None

    def _train(self) -> str:
        """Train until there is a reason to stop. However that goes, leave a checkpoint."""
        timer = CheckpointTimer(self._config, self._agent.steps)
        while True:
            try:
                if reason := self._train_until_checkpoint(timer):
                    return reason
            except (Exception, Interrupted) as error:
                self._checkpoint()
                self._say_what_is_kept(error)
                raise
            with timer.timing(self._agent.steps):
                self._checkpoint()

    def _train_until_checkpoint(self, timer: CheckpointTimer) -> str | None:
        """Returns the reason to stop, if one comes first."""
        while True:
            self._attend()
            self._interruption.poll()
            if reason := self._reason_to_stop():
                return reason
            if self._folder and timer.is_due(self._agent.steps):
                return None
            self._advance(timer.due_step if self._folder else None)

    def _while_evaluating(self) -> None:
        self._interruption.poll()
        if self._display:
            self._display.tick(self._agent.steps, self._history.seconds, evaluating=True)

    def _say_what_is_kept(self, error: BaseException) -> None:
        if isinstance(error, TrainingError):
            error.policy = self._agent.policy()
            where = self._folder.path if self._folder else "this error's `policy`"
            error.args = (f"{error}\nThe last good weights are in {where}.",)
        elif self._folder and isinstance(error, Exception):
            error.add_note(self._how_to_resume())

    def _advance(self, checkpoint_at: int | None) -> None:
        marks = self._total_steps, self._log_at, self._evaluate_at, checkpoint_at
        steps = min(mark for mark in marks if mark) - self._agent.steps
        began = perf_counter() - self._agent.compile_seconds
        episodes = self._agent.advance(max(1, steps))
        self._history.seconds += perf_counter() - self._agent.compile_seconds - began
        if len(episodes.returns):
            self._history.add(episodes)
            self._judge.see_training(episodes)
        if self._display:
            self._display.tick(self._agent.steps, self._history.seconds)

    def _attend(self) -> None:
        """Evaluate and log, where either is due."""
        agent = self._agent
        eval_return = math.nan
        if self._may_evaluate():
            score = self._judge.review(agent.policy(), agent.steps, self._history.recent())
            eval_return = score.mean
            self._evaluate_at = self._config.next_evaluation(agent.steps + self._judge.rest(score))
            if self._task.instances and agent.envs:
                agent.envs.reset()
                agent.begin_episodes()
        elif agent.steps < self._log_at:
            return
        self._log_at = self._config.next_log(agent.steps)
        row = self._log(eval_return)
        if self._callback:
            # Only a yes stops the run, not whatever a one-line callback happens to return.
            answer = self._callback(Progress(row, agent.policy()))
            self._callback_stopped = isinstance(answer, bool | np.bool_) and bool(answer)

    def _may_evaluate(self) -> bool:
        agent, due_at = self._agent, self._evaluate_at
        if due_at is None or agent.steps < due_at:
            return False
        if not (self._task.instances and agent.envs):
            return True
        # The user's own env is shared with evaluation, which waits for the episode to end. An
        # episode that outlasts any reasonable wait is cut, as by a time limit.
        overdue = agent.steps >= due_at + (self._task.time_limit_steps or 10_000)
        return overdue or not agent.envs.episode_steps.all()

    def _log(self, eval_return: float) -> Row:
        agent = self._agent
        row = self._history.record(agent.steps, agent.updates, agent.metrics(), eval_return)
        if self._folder and self._writer:
            with self._folder.reporting_failures():
                self._writer.append(row)
        if self._display:
            self._display.see(row)
            if agent.envs and self._task.make_env and not self._config.workers:
                self._display.suggest_workers(agent.envs)
        return row

    def _reason_to_stop(self) -> str | None:
        if self._callback_stopped:
            return CALLBACK_STOPPED
        if self._judge.verdict is None and self._agent.steps >= self._total_steps:
            return STEPS_DONE if self._config.steps else CAP_REACHED
        return self._judge.verdict

    def _finish(self, stop_reason: str) -> Run:
        # The checkpoint comes before the closing row, which a longer run would not have.
        state = self._checkpoint()
        steps, rows = self._agent.steps, self._history.rows
        if not rows or rows[-1]["steps"] != steps:
            self._log(math.nan)
        run = self._snapshot()
        run.policy, run.policy_steps = self._judge.choose(run.last_policy, steps)
        run.evaluation = self._judge.report(run.policy, steps)
        run.stop_reason = stop_reason
        if self._folder:
            with self._folder.reporting_failures():
                run.write_outcome(self._folder)
        else:
            run.unsaved_state = state
        return run

    def _checkpoint(self) -> State:
        agent = self._agent
        state = {
            "steps": agent.steps,
            "agent": agent.state(),
            "envs": agent.envs and agent.envs.state(),
            "judge": self._judge.state(),
            "history": self._history.state(),
            "log_at": self._log_at,
            "evaluate_at": self._evaluate_at,
        }
        if self._folder:
            with self._folder.reporting_failures():
                self._snapshot().write_outcome(self._folder)
                self._folder.checkpoints.write(state)
        return state

    def _snapshot(self) -> Run:
        policy = self._agent.policy()
        return Run(
            policy=policy,
            last_policy=policy,
            policy_steps=self._agent.steps,
            rows=self._history.rows,
            record=self._record,
            dir=self._folder.path if self._folder else None,
        )

    def _how_to_resume(self) -> str:
        assert self._folder is not None
        saved, path = f"Saved at step {self._agent.steps:,}.", str(self._folder.path)
        settings = self._record["settings"]
        parts = {name: x["import_path"] for name, x in settings.items() if isinstance(x, dict)}
        if self._task.reference is None or not all(".py:" in x for x in parts.values()):
            again = "".join(f", {name}=..." for name in ["env", *parts])
            return f"{saved} To continue: zapq.resume({path!r}{again})"
        command = ["zapq", "resume", path]
        if not self._task.registered:
            command += ["--env", self._task.reference]
        for name, reference in parts.items():
            command += [f"--{name}", reference]
        return f"{saved} To continue: {shlex.join(command)}"
