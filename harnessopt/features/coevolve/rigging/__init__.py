"""EnvRigger: observe, diagnose, write a wrapper, validate it."""
