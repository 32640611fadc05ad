"""Every command, named by string so that only the one that runs is imported.

Each row is the name, `module:attribute` of a function or of a `cyclopts.App` with that name, and a summary.
"""

COMMANDS: dict[str, list[tuple[str, str, str]]] = {
    "Cluster": [
        ("up", "deploy.commands.up_down:up", "Create the cluster, or start it again."),
        ("down", "deploy.commands.up_down:down", "Stop everything on this machine. The data stays."),
        ("env", "crushstore.cli.access.users:env", "Print the variables that point S3 clients here."),
        ("status", "crushstore.cli.cluster.status:status", "Show health, capacity and what needs doing."),
        ("wait", "crushstore.cli.cluster.status:wait", "Wait until every copy and fragment is where it belongs."),
    ],
    "Files": [
        ("mkdir", "crushstore.cli.files.names:mkdir", "Make a bucket or a folder."),
        ("ls", "crushstore.cli.files.listing:ls", "List buckets, folders and files."),
        ("put", "crushstore.cli.files.transfer:put", "Upload files or folders."),
        ("get", "crushstore.cli.files.transfer:get", "Download files or folders."),
        ("cat", "crushstore.cli.files.transfer:cat", "Write files to standard output."),
        ("cp", "crushstore.cli.files.transfer:cp", "Copy files or folders inside the cluster."),
        ("mv", "crushstore.cli.files.names:mv", "Move or rename a file or a folder."),
        ("rm", "crushstore.cli.files.names:rm", "Remove files, folders or buckets."),
        ("du", "crushstore.cli.files.listing:du", "Show how much buckets and folders hold."),
        ("stat", "crushstore.cli.files.listing:stat", "Show the details of a file."),
        ("presign", "crushstore.cli.access.presign:presign", "Print a link that works without a key."),
        ("sync", "crushstore.cli.files.sync:sync", "Copy only what differs, either way."),
        ("quota", "crushstore.cli.files.quota:quota", "Show or set how much a bucket may hold."),
        ("locate", "crushstore.cli.files.locate:locate", "Show each step from a name to its OSDs."),
    ],
    "Undo": [
        ("trash", "crushstore.cli.undo.trash:trash", "List and restore what was deleted or replaced."),
        ("snapshot", "crushstore.cli.undo.snapshot:snapshot", "Keep a bucket as it is, compare it, and go back."),
        ("versioning", "crushstore.cli.undo.versions:versioning", "Show or set whether a bucket keeps versions."),
        ("restore", "crushstore.cli.undo.versions:restore", "Take a folder with versions back to a time."),
    ],
    "Changes": [
        ("log", "crushstore.cli.feed.log:log", "See who changed what, and when."),
        ("mirror", "crushstore.cli.feed.mirror:mirror", "Keep a copy of a bucket on another S3 store."),
        ("notify", "crushstore.cli.feed.notify:notify", "Define the webhooks that buckets may send events to."),
    ],
    "People": [
        ("login", "crushstore.cli.access.login:login", "Use a cluster from this machine, with your own key."),
        ("logout", "crushstore.cli.access.login:logout", "Forget that key."),
        ("user", "crushstore.cli.access.users:user", "Add, list and remove users, and change their keys."),
        ("group", "crushstore.cli.access.shares:group", "Name a set of users."),
        ("share", "crushstore.cli.access.shares:share", "Share a bucket or a folder, and see who can read it."),
        ("key", "crushstore.cli.access.keys:key", "Give a user further keys that can do less."),
        ("encryption", "crushstore.cli.access.encryption:encryption", "Encrypt files at rest, and rotate the keys."),
    ],
    "Mounts, images and jobs": [
        ("mount", "fuse_mount.command:mount", "Mount a bucket as a folder."),
        ("image", "crushstore.cli.block.image:image", "Create, snapshot, clone and serve block images."),
        ("mapreduce", "crushstore.cli.compute.mapreduce:mapreduce", "Run a streaming job where the data is."),
        ("spark", "crushstore.cli.compute.spark:spark", "Print the settings that point Spark here."),
        ("bench", "crushstore.cli.compute.bench:bench", "Compare with the NameNode design."),
    ],
    "Operations": [
        ("osd", "crushstore.cli.cluster.osd:osd", "Add, stop, start, drain and remove OSDs."),
        ("config", "crushstore.cli.cluster.config:config", "Show and change the cluster's settings."),
        ("maintenance", "crushstore.cli.cluster.maintenance:maintenance", "Hold healing off during planned downtime."),
        ("scrub", "crushstore.cli.cluster.scrub:scrub", "Check every copy, and repair from good ones."),
        ("pack", "crushstore.cli.cluster.pack:pack", "Compress and code everything now, and free the space."),
        ("convert", "crushstore.cli.files.convert:convert", "Give buckets from release 0.1.0 fast folders."),
        ("lost", "crushstore.cli.cluster.lost:lost", "Report what PGs with no copy left held, and accept the loss."),
        ("recover", "deploy.commands.recover:recover", "Bring a cluster back from its OSDs' disks."),
        ("monitor", "monitors.commands:monitor", "List and remove monitors, and move the map to etcd."),
        ("restart", "deploy.commands.rolling:restart", "Restart this host's daemons, one at a time."),
        ("systemd", "deploy.commands.systemd:systemd", "Write units that start this host at boot."),
        ("token", "deploy.commands.joining:token", "Print a token with which one host can join."),
        ("join", "deploy.commands.joining:join", "Make this machine a host of a cluster."),
        ("host", "deploy.commands.joining:host", "List the hosts, and lock one out."),
        ("dashboard", "monitors.manager.command:dashboard", "Print a link that signs you in to the dashboard."),
    ],
}
