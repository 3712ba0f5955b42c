package integration

import (
	"strings"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

// twoDescriptors uses a new file through its creator's descriptor and others, and prints all that it sees.
const twoDescriptors = `
import ctypes, fcntl, hashlib, mmap, os, subprocess, time
libc = ctypes.CDLL(None); libc.mmap.restype = ctypes.POINTER(ctypes.c_char) # Python's own mmap keeps a descriptor
def show(what, name):
    st, data = os.stat(name), open(name, "rb").read()
    print(what, st.st_size, len(data), hashlib.sha256(data).hexdigest()[:12])
def sync():
    if os.getcwd() == "/workspace": subprocess.run(["grantfs", "sync"], check=True, stdout=subprocess.DEVNULL)
for size in 10, 300_000:
    def create(name, flags=0):
        time.sleep(0.02)
        fd = os.open(f"{name}{size}", os.O_WRONLY | os.O_CREAT | flags); os.write(fd, b"a" * size)
        return fd, f"{name}{size}"

    fd, name = create("followed"); reader = os.open(name, os.O_RDONLY)
    os.posix_fadvise(reader, 0, 0, os.POSIX_FADV_WILLNEED); os.read(reader, size)
    os.write(fd, b"more"); print(os.read(reader, 9)); os.pwrite(fd, b"B", 3); os.close(fd); show("read while open", name)
    sync(); fd = os.open(name, os.O_WRONLY | os.O_APPEND); os.write(fd, b"again"); print(os.read(reader, 9))
    os.close(fd); os.close(reader); show("reopened", name)

    fd, name = create("mapped")
    with open(name, "r+b") as f: address = libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, f.fileno(), 0)
    os.close(fd); address[size - 2] = b"1"; sync(); address[size - 1] = b"2"; address[0] = b"3"; show("mapped after close", name)
    libc.munmap(address, size); time.sleep(0.3); show("unmapped", name)

    fd, name = create("synced"); durable = os.open(name, os.O_RDWR | os.O_DSYNC)
    os.pwrite(durable, b"dsync", size); os.pwrite(fd, b"plain", size + 5); print(os.pread(durable, 12, size - 2))
    os.fsync(fd); os.ftruncate(fd, size // 2); os.pwrite(fd, b"far", 3 * size); os.posix_fallocate(fd, 0, 4 * size)
    os.close(durable); os.close(fd); show("resized", name)

    fd, name = create("dated"); os.utime(fd, (1, 1234567)); os.close(fd); print(os.stat(name).st_mtime)
    fd, name = create("renamed"); os.rename(name, name + "b"); sync(); os.write(fd, b"z"); os.close(fd); show("renamed", name + "b")
    fd, name = create("appending", os.O_APPEND); fcntl.fcntl(fd, fcntl.F_SETFL, 0); os.pwrite(fd, b"head", 0); os.close(fd); show("O_APPEND cleared", name)
`

func TestNewFilesBehaveAsOnADiskWhileTheyAreOpen(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("try.py", twoDescriptors)
	const sums = "sha256sum *0*"
	token := r.Mint("--write", "/", "--scratch", "tmp")
	onDisk := r.Sandbox(token, r.Debian(), "cd /var/tmp; python3 /workspace/try.py; "+sums).Run().OK()
	r.Sandbox(token, r.Debian(), "python3 try.py; "+sums).Run().Prints(onDisk)
	r.Sandbox(token, r.Debian(), "mkdir tmp; cd tmp; python3 ../try.py; "+sums+"; mkdir ../moved; mv * ../moved").Run().Prints(onDisk)
	r.EmptyCache()
	for _, dir := range []string{".", "moved"} {
		if published := r.Sandbox(token, r.Busybox(), "cd "+dir+"; "+sums).Run().OK(); published == "" || !strings.HasSuffix(onDisk, published) {
			t.Errorf("published in %s:\n%s\nwant the end of:\n%s", dir, published, onDisk)
		}
	}
}

func TestARunawayLogIsRefusedAndTheSandboxGoesOn(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Sandbox(r.Mint("--write", "/", "--disk", "1100Mi"), r.Debian(), `
		! dd if=/dev/zero of=log bs=64k count=20000 status=none
		test $(stat -c %s log) -gt 1000000000
		rm log
		! python3 -c 'import os; fd = os.open("sparse", os.O_WRONLY | os.O_CREAT); os.pwrite(fd, b"x", 50 << 30); os.close(fd)'
		rm sparse
		echo done > result`).Run().Exits(0, "dd: error writing", "Disk quota exceeded")
	wantKeys(t, r, "result")
}
