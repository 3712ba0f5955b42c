package main

import (
	"os"
	"regexp"

	"github.com/grantfs/grantfs/integration/rig"
)

const (
	largeSize = 512 << 20
	// image is the root of the Debian test image.
	image = "/var/cache/grantfs-test/debian"
	// python is the distribution's, whatever is first on the PATH.
	python = "/usr/bin/python3"
	// plain leaves out the kinds of file that some peers cannot store.
	plain = `plain() { find $1 -type l -delete; find $1 -type d -empty -delete; chmod -R a-x,u=rwX,go=rX $1
		echo "The fixture $1 has $(find $1 -type f | wc -l) files, $(du -sm --apparent-size $1 | cut -f1) MiB." >&2; };`
)

// recipes makes each fixture, in the directory of fixtures.
var recipes = map[string]string{
	"tree": plain + `mkdir tree
		cp -rL "$(go env GOROOT)"/src/{go,net,encoding,os,math,syscall,text,time,html,image,archive} tree; plain tree`,
	"tree.tar":         "tar -cf tree.tar -C $FIXTURES/tree/.. tree",
	"node_modules":     plain + "cp -r " + image + "/usr/share/nodejs node_modules; plain node_modules",
	"node_modules.tar": "tar -cf node_modules.tar -C $FIXTURES/node_modules/.. node_modules",
	"python": plain + `cp -rL "$(` + python + ` -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')" python
		rm -rf python/{config-*,test}; plain python`,
	"large": "mkdir large; head -c 512M /dev/urandom > large/file",
	"many":  `mkdir many; for i in {0..999}; do echo "file $i" > many/file$i; done`,
	"project": plain + `mkdir project; cd project; cp -r ` + image + `/usr/include .
		for i in {1..60}; do
			printf '#include <%s.h>\n' stdio stdlib string pthread sys/socket > f$i.c
			echo "long f$i(void) { char text[9]; snprintf(text, 9, \"%x\", $i); return strlen(text) + atol(text); }" >> f$i.c
		done
		{ echo '#include <stdio.h>'; printf 'long f%d(void);\n' {1..60}
			echo "int main(void) { printf(\"%ld\", 0 $(printf '+f%d()' {1..60})); }"; } > main.c
		printf '%s\n' 'CFLAGS = -O2 -MMD -isystem include -isystem include/$(shell $(CC) -print-multiarch)' \
			'main: $(patsubst %.c,%.o,$(wildcard *.c))' > Makefile
		cd ..; plain project`,
}

func fixtures() string { return os.TempDir() + "/fixtures" }

var mention = regexp.MustCompile(`\$FIXTURES/([\w.]+)`)

// makeFixtures makes the fixtures that a script mentions, unless they exist, and returns their names.
func makeFixtures(r *rig.Rig, script string) (names []string) {
	r.Check(os.MkdirAll(fixtures(), 0o755))
	for _, match := range mention.FindAllStringSubmatch(script, -1) {
		name := match[1]
		names = append(names, name)
		if !exists(fixtures() + "/" + name) {
			os.Stdout.WriteString(shell(r, fixtures(), recipes[name]).Run().Exits(0).Stderr)
		}
	}
	return names
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// upload puts a fixture in the bucket. rclone does so once, and later rigs get a copy of the files that the store made.
func upload(r *rig.Rig, name string) {
	kept := fixtures() + "/" + name + ".objects"
	if exists(kept) {
		r.Command("cp", "-a", kept, rig.BucketDir+"/"+name).Run().OK()
		return
	}
	cmd := shell(r, "/", "rclone copy $FIXTURES/"+name+" $REMOTE/"+name+"; cp -a "+rig.BucketDir+"/"+name+" "+kept)
	cmd.Env = append(cmd.Env, rcloneEnv(r, rig.StoreURL)...)
	cmd.Run().OK()
}

// grown has the directory of each bucket that grow has made, by its script.
var grown = map[string]string{}

// grow fills the bucket by running a script on a fixture's objects. It does so once, and later rigs get the same bucket.
func grow(r *rig.Rig, fixture, script string) {
	if dir, ok := grown[script]; ok {
		r.Bind(dir, rig.BucketDir)
		return
	}
	upload(r, fixture)
	dir, err := os.MkdirTemp(fixtures(), "bucket")
	r.Check(err)
	r.Command("cp", "-aT", rig.BucketDir, dir).Run().OK()
	r.Bind(dir, rig.BucketDir)
	cmd := shell(r, rig.BucketDir, script)
	cmd.Env = append(cmd.Env, r.StoreEnv()...)
	cmd.Run().OK()
	grown[script] = dir
}
