import os
import signal

import psutil
import pytest

FIT_COMMAND = ("uqrun", "fit", "c.yaml")


def test_ranks_and_local_workers_reproduce_serial_study(project, serial_project):
    output = project.run("mpiexec", "-n", 4, *FIT_COMMAND, MODEL_SECONDS="0.1")
    assert output.count("Next: uqrun stats") == 1
    assert len({rank for _, _, rank in project.read_calls()}) == 3
    project.assert_same_runs(serial_project)
    project.assert_same_statistics(serial_project)
    project.run(*FIT_COMMAND, "--fresh", "--set", "execution.workers=3")
    project.assert_same_runs(serial_project)
    project.assert_same_statistics(serial_project)


def test_asynchronous_ranks_continue_while_one_run_blocks(project):
    project.cli.write_file(
        "model.py",
        """
        import os, time
        def model(a, w):
            try:
                os.rename("block", "blocked")
                while os.path.exists("blocked"):
                    time.sleep(0.05)
            except FileNotFoundError:
                open("calls", "a").write(f"{a} {os.getpid()} 0\\n")
            return a * a + w[0]
        """,
    )
    project.block_solver()
    project.write_config("execution: {asynchronous: true}")
    job = project.start_process("mpiexec", "-n", 3, *FIT_COMMAND, "--set", "sampling.max_runs=30")
    try:
        project.wait_until(lambda: len(project.read_calls()) == 29)
    finally:
        (project.directory / "blocked").unlink()
    project.wait_for_exit(job)
    study = project.load_study()
    assert len(study.training_runs) == len({run.row.tobytes() for run in study.runs}) == 30
    assert sum(run.origin == "adaptive" for run in study.runs) >= 15


def test_model_ranks_load_shards_and_reproduce_serial_study(project, serial_project):
    project.cli.write_file(
        "spy/sitecustomize.py",
        """
        import os, sys
        def record_import(event, arguments):
            if event == "import" and arguments[0].endswith("alwpr.shard"):
                open(f"shard-{os.environ['PMI_RANK']}", "w").close()
        sys.addaudithook(record_import)
        """,
    )
    project.write_config("execution: {model_ranks: 2}")
    project.run("mpiexec", "-n", 4, *FIT_COMMAND, PYTHONPATH="spy")
    assert sorted(file.name for file in project.directory.glob("shard-*")) == [
        "shard-0",
        "shard-1",
        "shard-2",
    ]
    assert len({rank for _, _, rank in project.read_calls()}) == 1
    project.assert_same_runs(serial_project)
    project.assert_same_statistics(serial_project)


def test_solve_runs_on_ranks_and_prints_one_table(project):
    project.cli.write_file("points.csv", "a,w1,w2\n" + "".join(f"{k / 500},1,{k}\n" for k in range(500)))
    solve = ("uqrun", "solve", "c.yaml", "points.csv")
    assert project.run("mpiexec", "-n", 3, *solve) == project.run(*solve)
    assert len({parent for _, _, parent in project.read_calls()}) == 3


def test_solver_environment_and_dependencies_cross_ranks(project):
    project.cli.write_file("model.py", "import os\ndef model(a, w):\n    return float(os.environ['KEY'])")
    project.cli.write_file(
        "driver.py",
        """
        import dataclasses, pathlib, typer
        from alwpr_cli.cli.job import enter_job
        from alwpr_cli.config import load_config
        from alwpr_cli.core.runs import Task
        from alwpr_cli.execution.executors import make_executor
        from alwpr_cli.execution.python import PythonSolver
        from alwpr_cli.execution.solvers import make_solver

        run = PythonSolver.run
        PythonSolver.run = lambda *arguments: dataclasses.replace(run(*arguments), dependencies={"k": "1f"})
        try:
            with enter_job() as job:
                config = load_config(pathlib.Path("c.yaml"), ["solver.environment.KEY=42"])
                directory = pathlib.Path("runs").absolute()
                executor = make_executor(config, make_solver(config, directory), directory, job)
                result = executor.submit([Task(1, {"a": 0.0, "w": 0.0})])[0].result()
                print(job.leader.rank_count, result.values["y"], result.dependencies)
                executor.close()
        except typer.Exit:
            pass
        """,
    )
    assert "2 42.0 {'k': '1f'}" in project.run("mpiexec", "-n", 2, "python", "driver.py")


def test_launcher_without_size_variable_is_detected(project):
    project.cli.write_file("points.csv", "a,w1,w2\n0.5,1,1\n0.25,1,1\n")
    command = ("uqrun", "solve", "c.yaml", "points.csv")
    assert project.run("mpiexec", "-pmi-port", "-n", 3, *command).count("a,w1,w2") == 1
    assert len({parent for _, _, parent in project.read_calls()}) == 2
    # Without a launcher to connect to, the library starts a world of size 1.
    assert project.run(*command, PALS_RANKID="0").count("a,w1,w2") == 1
    assert "world of size 1" in project.run(*command, PALS_RANKID="1", status=2)


def test_killed_rank_loses_no_finished_run(project, serial_project):
    project.block_solver()
    job = project.start_process("mpiexec", "-n", 3, *FIT_COMMAND)
    project.wait_until_blocked(worker_count=2)
    rank = psutil.Process(project.read_calls()[-1][2])
    segments = [part.path for part in rank.memory_maps() if part.path.startswith("/dev/shm/")]
    rank.kill()
    project.wait_for_exit(job, status=None)
    assert len(project.get_finished_inputs()) == 2
    assert segments
    assert not any(map(os.path.exists, segments))
    project.unblock_solver()
    project.run("mpiexec", "-n", 2, *FIT_COMMAND)
    project.assert_same_runs(serial_project)
    assert not project.get_repeated_inputs()  # The two calls that outlived their ranks were adopted.


def test_sigterm_terminates_solvers_on_all_ranks_and_fails_no_run(project):
    project.block_solver()
    job = project.start_process("mpiexec", "-n", 3, *FIT_COMMAND)
    project.wait_until_blocked(worker_count=2)
    psutil.Process(project.read_calls()[-1][2]).parent().children()[0].terminate()
    assert project.wait_for_exit(job, status=75).count("stopped by SIGTERM") == 1
    assert project.load_study().count_by_status() == {"done": 2, "failed": 0, "pending": 4}
    assert not project.has_live_solvers()


def test_sigusr1_completes_active_runs_and_starts_no_others(project):
    project.block_solver()
    job = project.start_process("mpiexec", "-n", 3, *FIT_COMMAND)
    project.wait_until_blocked(worker_count=2)
    for rank in psutil.Process(project.read_calls()[-1][2]).parent().children():
        rank.send_signal(signal.SIGUSR1)
    project.unblock_solver()
    project.wait_for_exit(job, status=75)
    assert project.load_study().count_by_status() == {"done": 4, "failed": 0, "pending": 2}


@pytest.mark.parametrize(
    ("rank", "faulty_method"),
    [
        (0, "alwpr_cli.workflows.adaptive:AdaptiveLoop._update_model"),
        (2, "alwpr_cli.execution.python:PythonSolver.run"),
        (1, "alwpr_cli.execution.cluster.mpi:Follower._poll_messages"),
    ],
)
def test_exception_on_any_rank_aborts_job(project, rank, faulty_method):
    project.cli.write_file(
        "faulty.py",
        f"""
        import os, pkgutil
        from alwpr_cli.cli import main
        if os.environ["PMI_RANK"] == "{rank}":
            owner, _, method = "{faulty_method}".rpartition(".")
            def raise_error(*_):
                raise RuntimeError("an injected " + "fault")
            setattr(pkgutil.resolve_name(owner), method, raise_error)
        main()
        """,
    )
    output = project.run("mpiexec", "-n", 3, "python", "faulty.py", "fit", "c.yaml", status=None)
    assert output.count("an injected fault") == 1


def test_config_error_is_reported_once(project):
    project.write_config("execution: {model_ranks: 2}")
    assert project.run("mpiexec", "-n", 3, *FIT_COMMAND, status=2).count("needs 4 ranks, not 3") == 1


def test_mpi4py_is_required_only_under_launcher(project):
    project.cli.write_file("no_mpi4py/mpi4py.py", "raise ImportError")
    assert (
        project.run("mpiexec", "-n", 3, *FIT_COMMAND, status=2, PYTHONPATH="no_mpi4py").count(
            "install mpi4py"
        )
        == 1
    )
    project.run("mpiexec", "-n", 1, *FIT_COMMAND, PYTHONPATH="no_mpi4py")


def test_missing_mpi_library_is_reported_once(project):
    output = project.run(
        "mpiexec", "-n", 2, *FIT_COMMAND, status=2, MPI4PY_LIBMPI=str(project.directory / "none.so")
    )
    assert output.count("finds no MPI library") == 1
