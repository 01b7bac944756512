"""Recording and carrying out a promotion; `train rollback` and `train versions`."""

from pathlib import Path

from harnessopt.core.errors import InputError
from harnessopt.engine.project import Project, measuring
from harnessopt.features.train.events import Contest, Contested, Demoted, Promotion
from harnessopt.features.train.job import TrainingJob, training_lock, versions_of
from harnessopt.features.train.results import ListedVersion, PromotionUndone, VersionList
from harnessopt.features.train.versions import CURRENT, ModelVersions, Role


def decided(job: TrainingJob, contest: Contest) -> Promotion:
    """Record the verdict and then carry it out, so that a rollback always knows where to go."""
    versions = versions_of(job.project, contest.role)
    job.record(Contested(**dict(contest), previous=versions.current))
    return _carried_out(versions, contest)


def already_decided(job: TrainingJob, role: Role, version: str) -> Promotion | None:
    """Carry out this job's verdict on the version, if a stop came just after it was recorded.

    The contest must not be held again: once promoted, the version would be matched with itself.
    """
    for stored in job.own_journal.events(Contested, run=job.id):
        if (stored.event.role, stored.event.version) == (role, version):
            return _carried_out(versions_of(job.project, role), stored.event)
    return None


def _carried_out(versions: ModelVersions, contest: Contest) -> Promotion:
    if contest.promoted:
        versions.point_to(contest.version)
    model = versions.model(CURRENT if contest.promoted else contest.version)
    return Promotion(**dict(contest), model=model)


def rollback(directory: Path, role: Role, to: str | None = None) -> PromotionUndone:
    """Promote an earlier version again: by default, the one that the current one replaced."""
    project = Project(directory, measuring=False)
    versions = versions_of(project, role)
    with project.journal() as journal, training_lock(project):
        contests = (one.event for one in journal.events(Contested))
        replaced = {c.version: c.previous for c in contests if c.promoted and c.role == role}
        if to is not None and (to := versions.named(to)) not in replaced:
            raise InputError(f"{role} {to} was never promoted, so there is no going back to it")
        if not (was := versions.current) and to is None:
            raise InputError(f"no {role} is promoted, so there is nothing to roll back")
        if to is None:
            to = was
            while to and (to == was or to not in versions.names):  # past any that were deleted
                to = replaced.pop(to, None)
        journal.append(measuring.new_id("t"), Demoted(role=role, version=was, to=to))
        versions.point_to(to)
    named = project.config.proposer_model if role == "editor" else project.config.model
    dangling = to is None and named is not None and versions.is_current(named.name)
    return PromotionUndone(role=role, was=was, current=to, dangling=dangling)


def list_versions(directory: Path) -> VersionList:
    project = Project(directory, measuring=False)
    with project.journal() as journal:
        contests = {(c.event.role, c.event.version): c.event for c in journal.events(Contested)}

    def listed(role: Role) -> list[ListedVersion]:
        versions = versions_of(project, role)
        return [
            ListedVersion(
                **dict(versions.card(name)),
                name=name,
                model=versions.model(name),
                current=name == versions.current,
                contest=contests.get((role, name)),
            )
            for name in versions.names
        ]

    return VersionList(editors=listed("editor"), workers=listed("worker"))
