/* fill FILE writes 16 MiB of 'x' through a shared mapping, and exits without unmapping it. */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { size = 16 << 20 };

int main(int argc, char **argv) {
	int fd = open(argv[1], O_RDWR | O_CREAT | O_TRUNC, 0644);
	if (fd < 0 || ftruncate(fd, size) != 0)
		return 1;
	char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (bytes == MAP_FAILED || close(fd) != 0)
		return 1;
	memset(bytes, 'x', size);
	_exit(0);
}
