import java.io.*;
import java.net.URI;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.*;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.permission.FsPermission;

/**
 * The HDFS side of `crushstore bench small-files`, on HDFS's native client: HdfsSmallFiles URL ROOT
 *
 * Each line on stdin is "OPERATION FILES BYTES THREADS", and gets one line of JSON on stdout. One JVM serves them
 * all, so it stays warm. Files have 3 replicas and SYNC_BLOCK, so each DataNode syncs its replica on close.
 * At the end of stdin, ROOT is removed.
 */
public class HdfsSmallFiles {
  interface Op { void run(int i) throws IOException; }

  static final int FILES_PER_DIR = 1000;
  static final short REPLICAS = 3;
  static final int PROBE_MILLISECONDS = 2000;
  static FileSystem fs;
  static Path root;
  static byte[] data = new byte[0];

  public static void main(String[] args) throws Exception {
    root = new Path(args[1]);
    Configuration conf = new Configuration();
    conf.setInt("ipc.client.connect.max.retries", 1);
    conf.setInt("ipc.client.connect.max.retries.on.timeouts", 1);
    fs = FileSystem.get(URI.create(args[0]), conf);
    fs.mkdirs(root);
    try {
      System.out.printf("\"%s\"%n", org.apache.hadoop.util.VersionInfo.getVersion());
      BufferedReader orders = new BufferedReader(new InputStreamReader(System.in));
      for (String line; (line = orders.readLine()) != null; ) {
        String[] words = line.split(" ");
        int size = Integer.parseInt(words[2]);
        if (size != data.length) new Random(1).nextBytes(data = new byte[size]);
        System.out.println(obey(words[0], Integer.parseInt(words[1]), Integer.parseInt(words[3])));
      }
    } finally {
      fs.delete(root, true);
    }
    System.exit(0);
  }

  static Path dir(int number) { return new Path(root, "d" + number); }

  static String obey(String operation, int files, int threads) throws Exception {
    int dirs = (files + FILES_PER_DIR - 1) / FILES_PER_DIR;
    Path[] paths = new Path[files];
    for (int i = 0; i < files; i++) paths[i] = new Path(dir(i / FILES_PER_DIR), "f" + i);
    switch (operation) {
      case "create":
        for (int d = 0; d < dirs; d++) fs.mkdirs(dir(d));
        return timed(files, threads, i -> create(paths[i]));
      case "read":
        return timed(files, threads, i -> read(paths[i]));
      case "stat":
        return timed(files, threads, i -> check(fs.getFileStatus(paths[i]).getLen() == data.length, "size", paths[i]));
      case "list":
        return timed(dirs, threads, d -> check(
            fs.listStatus(dir(d)).length == Math.min(FILES_PER_DIR, files - d * FILES_PER_DIR), "listing", dir(d)));
      case "delete":
        return timed(files, threads, i -> check(fs.delete(paths[i], false), "delete", paths[i]));
      case "probe":
        return probe(paths, threads);
      default:
        throw new IllegalArgumentException(operation);
    }
  }

  static void create(Path path) throws IOException {
    EnumSet<CreateFlag> flags = EnumSet.of(CreateFlag.CREATE, CreateFlag.SYNC_BLOCK);
    try (FSDataOutputStream out = fs.create(path, FsPermission.getFileDefault(), flags, 65536,
        REPLICAS, fs.getDefaultBlockSize(path), null)) {
      out.write(data);
    }
  }

  static void read(Path path) throws IOException {
    byte[] got = new byte[data.length];
    try (FSDataInputStream in = fs.open(path)) {
      in.readFully(got);
    }
    check(Arrays.equals(got, data), "content", path);
  }

  static void check(boolean ok, String what, Path path) throws IOException {
    if (!ok) throw new IOException(what + " check failed: " + path);
  }

  /** How many reads end within the time. Those that hang are left to end by themselves. */
  static String probe(Path[] paths, int threads) throws Exception {
    AtomicInteger next = new AtomicInteger(), done = new AtomicInteger();
    long until = System.currentTimeMillis() + PROBE_MILLISECONDS;
    for (int t = 0; t < threads; t++) {
      Thread reader = new Thread(new FutureTask<Void>(() -> {
        while (System.currentTimeMillis() < until) {
          read(paths[next.getAndIncrement() % paths.length]);
          done.incrementAndGet();
        }
        return null;
      }));
      reader.setDaemon(true);
      reader.start();
    }
    Thread.sleep(PROBE_MILLISECONDS);
    return String.format(Locale.ROOT, "{\"calls\": %d, \"seconds\": %f}", done.get(), PROBE_MILLISECONDS / 1e3);
  }

  /** Runs op(0..calls-1) on a thread pool. */
  static String timed(int calls, int threads, Op op) throws Exception {
    long[] nanos = new long[calls];
    AtomicInteger next = new AtomicInteger();
    Callable<Void> worker = () -> {
      for (int i; (i = next.getAndIncrement()) < calls; ) {
        long began = System.nanoTime();
        op.run(i);
        nanos[i] = System.nanoTime() - began;
      }
      return null;
    };
    ExecutorService pool = Executors.newFixedThreadPool(threads);
    long start = System.nanoTime();
    try {
      for (Future<Void> done : pool.invokeAll(Collections.nCopies(threads, worker))) done.get();
    } finally {
      pool.shutdown();
    }
    double seconds = (System.nanoTime() - start) / 1e9;
    Arrays.sort(nanos);
    return String.format(Locale.ROOT, "{\"calls\": %d, \"seconds\": %f, \"p50_ms\": %f, \"p99_ms\": %f}",
        calls, seconds, nanos[calls / 2] / 1e6, nanos[(int) (calls * 0.99)] / 1e6);
  }
}
