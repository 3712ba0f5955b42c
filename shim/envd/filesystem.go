package envd

// FilesystemService is the prefix of the procedures on files.
const FilesystemService = "/filesystem.Filesystem/"
