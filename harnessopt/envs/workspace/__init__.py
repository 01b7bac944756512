"""A folder of files, tools that change it, and a verifier that judges it."""

from harnessopt.envs.workspace.environment import Workspace
from harnessopt.envs.workspace.world import Workspaces

__all__ = ["Workspace", "Workspaces"]
