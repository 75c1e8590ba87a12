"""Starts a worker in a Python that need not have torchgate installed: `python boot.py FD`.

The package is loaded by location, so the checker's site-packages stay out of `sys.path`.
"""

import sys

# A process that multiprocessing spawns runs its parent's main file under the second name.
if __name__ in ("__main__", "__mp_main__") and "torchgate" not in sys.modules:
    if __name__ == "__main__" and not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
    if sys.version_info < (3, 10):  # noqa: UP036
        sys.exit("torchgate measures with Python 3.10 or later")

    import importlib.util
    from pathlib import Path

    spec = importlib.util.spec_from_file_location(
        "torchgate", Path(__file__).parents[2] / "__init__.py"
    )
    assert spec and spec.loader
    sys.modules["torchgate"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)

    from torchgate.virtual.xla.settings import COMPILER_ARGUMENT
    from torchgate.worker.process import server, spawned

    if sys.argv[1:] == [COMPILER_ARGUMENT]:
        from torchgate.virtual.xla import compiler

        compiler.main()
    elif __name__ == "__main__":
        server.main(int(sys.argv.pop()))
    else:
        spawned.resume()
