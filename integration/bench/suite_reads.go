package main

// imports loads some 180 modules of Python's library from the workspace. It writes no bytecode.
const imports = "PYTHONPATH=python " + python + ` -B -c 'import asyncio, argparse, concurrent.futures.process, csv, dataclasses, \
	decimal, email.mime.multipart, http.server, json, logging.handlers, sqlite3, tarfile, unittest.mock, urllib.request, xml.dom.minidom, zipfile
print("/python/" in zipfile.__file__)'`

// readingRows is cold reading of what another tool put, by the workspace's first run and by a later one on another node.
var readingRows = []row{
	{
		name: "imports", title: "Cold Python imports", peers: "grantfs disk copy geesefs", seed: "python", script: imports,
	}, {
		name: "imports-later", title: "Cold Python imports, after a run on another node", peers: "grantfs disk copy geesefs",
		seed: "python", earlier: imports, script: imports, targets: []target{faster(2, "copy")},
	}, {
		name: "packages-load-later", title: "Cold `require`, after a run on another node", peers: withMounts,
		seed: "node_modules", earlier: require, script: require,
	}, {
		name: "build-later", title: "Cold `make -j2`, after a run on another node", peers: withMounts,
		seed: "project", earlier: build + "; rm project/{main,*.o,*.d}", script: build, stored: built,
	}, {
		name: "grep-later", title: "Cold `grep -r`, after a run on another node", peers: withMounts,
		seed: "tree", earlier: grep, script: grep, targets: []target{faster(4, "copy")},
	},
}
