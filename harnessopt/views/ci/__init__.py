"""The files that `compare` writes for CI: a comment for a pull request, and JUnit XML."""
