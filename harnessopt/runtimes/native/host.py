"""The program that runs plugins, which wrappers' Rules share."""

from harnessopt.sandbox.host import main as main
