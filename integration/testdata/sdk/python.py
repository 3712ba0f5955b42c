"""E2B's Python SDK. Each test runs with Sandbox and again with AsyncSandbox."""

import asyncio
import inspect
import os
import unittest
from urllib.parse import urlparse

import e2b
from e2b.sandbox.commands.command_handle import PtySize

# Without these, the SDK would call E2B's own service.
for name in ("E2B_API_URL", "E2B_SANDBOX_URL"):
    assert urlparse(os.environ[name]).hostname == "127.0.0.1", f"{name} is not on loopback"

IMAGE = os.environ["IMAGE"]
HOUR = 3600


async def done(result):
    """Returns the result of a call of either kind."""
    return await result if inspect.isawaitable(result) else result


async def eventually(holds):
    async with asyncio.timeout(120):
        while not await done(holds()):
            await asyncio.sleep(0.02)


async def output(sandbox, command, **options):
    return (await done(sandbox.commands.run(command, **options))).stdout.strip()


class Cases:
    async def create(self, template=IMAGE, **options):
        sandbox = await done(self.Sandbox.create(template, timeout=HOUR, **options))
        self.addAsyncCleanup(self.kill, sandbox)
        return sandbox

    async def kill(self, sandbox):
        await done(sandbox.kill())

    async def test_commands(self):
        sandbox = await self.create(envs={"GREETING": 'héllo "$x"'})
        commands = sandbox.commands
        self.assertEqual(await output(sandbox, 'echo "$GREETING $N $PWD"', envs={"N": "1"}), 'héllo "$x" 1 /workspace')
        self.assertEqual(await output(sandbox, "id -un; pwd", user="agent", cwd="/tmp"), "agent\n/tmp")
        with self.assertRaises(e2b.CommandExitException) as failed:
            await output(sandbox, "echo no >&2; exit 3")
        self.assertEqual((failed.exception.exit_code, failed.exception.stderr), (3, "no\n"))
        with self.assertRaises(e2b.TimeoutException):
            await output(sandbox, "sleep 1000", timeout=1)

        first = await done(commands.run("cat", background=True, stdin=True, timeout=0))
        self.assertIn(first.pid, [c.pid for c in await done(commands.list())])
        await done(first.disconnect())
        again = await done(commands.connect(first.pid, timeout=0))
        await done(commands.send_stdin(first.pid, "one two"))
        await done(commands.close_stdin(first.pid))
        self.assertEqual((await done(again.wait())).stdout, "one two")

        sleeper = await done(commands.run("sleep 1000", background=True, timeout=0))
        self.assertTrue(await done(sleeper.kill()))
        with self.assertRaises(e2b.CommandExitException):
            await done(sleeper.wait())
        self.assertFalse(await done(sleeper.kill()))

        shown = await self.in_terminal(sandbox.pty, PtySize(rows=33, cols=101), b"stty size; exit\n")
        self.assertIn(b"33 101", shown)

    async def test_files(self):
        sandbox = await self.create()
        files, odd, data = sandbox.files, "dir/ü #?&+.txt", os.urandom(3 << 20)
        self.assertEqual((await done(files.write(odd, "text"))).path, "/workspace/" + odd)
        self.assertEqual(await output(sandbox, "cat dir/*; printf written > dir/b"), "text")
        self.assertEqual(await done(files.read("dir/b")), "written")
        await done(files.write_files([{"path": "many/a", "data": data}, {"path": "many/deep/c", "data": ""}]))
        self.assertEqual(await done(files.read("many/a", format="bytes")), data)
        self.assertEqual([e.name for e in await done(files.list("many", depth=2))], ["a", "deep", "c"])
        moved = await done(files.rename("dir/b", "new/b"))
        self.assertEqual((moved.type, moved.size, moved.owner), (e2b.FileType.FILE, 7, "root"))
        self.assertEqual([await done(files.make_dir("x/y")), await done(files.make_dir("x/y"))], [True, False])
        await done(files.remove("x"))
        self.assertFalse(await done(files.exists("x")))
        with self.assertRaises(e2b.FileNotFoundException):
            await done(files.read("x"))

        watch, events = await self.watch(files, "new")
        await done(files.remove("new/b"))
        await eventually(lambda: any((e.name, e.type) == ("b", e2b.FilesystemEventType.REMOVE) for e in events()))
        await done(watch.stop())

    async def test_lifecycle(self):
        metadata = {"a b&c": "ü=+" + self.id()}
        sandbox = await self.create(metadata=metadata)
        info = await done(sandbox.get_info())
        self.assertEqual((info.state, info.metadata, info.memory_mb), (e2b.SandboxState.RUNNING, metadata, 4096))
        await done(sandbox.set_timeout(2 * HOUR))
        self.assertGreater((await done(sandbox.get_info())).end_at, info.end_at)
        self.assertEqual([m.mem_total for m in await done(sandbox.get_metrics())], [4096 << 20])

        await output(sandbox, "echo first > in-workspace; echo first > /in-root")
        await done(sandbox.pause())
        paused = self.Sandbox.list(query=e2b.SandboxQuery(metadata=metadata, state=[e2b.SandboxState.PAUSED]))
        self.assertEqual([s.sandbox_id for s in await done(paused.next_items())], [sandbox.sandbox_id])
        resumed = await done(self.Sandbox.connect(sandbox.sandbox_id, timeout=HOUR))
        snapshot = await done(resumed.create_snapshot())
        await output(resumed, "echo second > in-workspace")
        restored = await self.create(snapshot.snapshot_id)
        self.assertEqual(await output(restored, "cat in-workspace /in-root"), "first\nfirst")
        self.assertTrue(await done(self.Sandbox.delete_snapshot(snapshot.snapshot_id)))
        [fork] = await done(resumed.fork())
        self.addAsyncCleanup(self.kill, fork)
        self.assertEqual(await output(fork, "cat in-workspace /in-root"), "second\nfirst")

        sleeper = await done(resumed.commands.run("sleep 1000", background=True, timeout=0))
        self.assertEqual([await done(sandbox.kill()), await done(sandbox.kill()), await done(sandbox.is_running())], [True, False, False])
        with self.assertRaises(e2b.TimeoutException):
            await done(sleeper.wait())
        with self.assertRaises(e2b.SandboxNotFoundException):
            await done(sandbox.get_info())
        with self.assertRaises(e2b.AuthenticationException):
            await self.create(api_key="e2b_00")
        with self.assertRaisesRegex(e2b.SandboxException, "501: grantfs does not support"):
            await self.create(network={"allow_public_traffic": True})


class Sync(Cases, unittest.IsolatedAsyncioTestCase):
    Sandbox = e2b.Sandbox

    async def in_terminal(self, pty, size, typed):
        shown = bytearray()
        terminal = pty.create(size, timeout=0)
        pty.send_stdin(terminal.pid, typed)
        terminal.wait(on_pty=shown.extend)
        return shown

    async def watch(self, files, path):
        watch = files.watch_dir(path)
        return watch, watch.get_new_events


class Async(Cases, unittest.IsolatedAsyncioTestCase):
    Sandbox = e2b.AsyncSandbox

    async def in_terminal(self, pty, size, typed):
        shown = bytearray()
        terminal = await pty.create(size, on_data=shown.extend, timeout=0)
        await pty.send_stdin(terminal.pid, typed)
        await terminal.wait()
        return shown

    async def watch(self, files, path):
        seen = []
        return await files.watch_dir(path, seen.append, timeout=0), lambda: seen


unittest.main()
