import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.Phaser;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.locks.LockSupport;

/**
 * The flood of workloads/flood.rs, on a ThreadPoolExecutor. Each line of input is "submitters
 * workers capacity nanoseconds", and is answered with tasks per second.
 */
public class Flood {
    /** Counts its own tasks, in the middle of an array so that no other thread shares the line. */
    static final class Worker extends Thread {
        static final int MIDDLE = 16;
        final AtomicLongArray finished = new AtomicLongArray(2 * MIDDLE);

        Worker(Runnable loop) {
            super(loop);
            setDaemon(true);
        }

        static void finish(long a, long b, long c) {
            AtomicLongArray finished = ((Worker) currentThread()).finished;
            finished.setOpaque(MIDDLE, finished.getPlain(MIDDLE) + 1);
        }
    }

    final List<Worker> workers = new ArrayList<>();
    final ThreadPoolExecutor pool;
    /** How many tasks each submitter submits in the next pass. */
    long each = 16;

    Flood(int threads, int capacity) {
        pool = new ThreadPoolExecutor(threads, threads, 60, TimeUnit.SECONDS,
                new ArrayBlockingQueue<>(capacity), this::newWorker, Flood::waitForRoom);
        pool.prestartAllCoreThreads();
    }

    Thread newWorker(Runnable loop) {
        Worker worker = new Worker(loop);
        workers.add(worker);
        return worker;
    }

    static void waitForRoom(Runnable task, ThreadPoolExecutor pool) {
        try {
            pool.getQueue().put(task);
        } catch (InterruptedException e) {
            throw new RejectedExecutionException(e);
        }
    }

    long finished() {
        return workers.stream().mapToLong(worker -> worker.finished.get(Worker.MIDDLE)).sum();
    }

    void submit(long count) {
        for (long i = 0; i < count; i++) {
            long a = i, b = i + 1, c = i + 2;
            pool.execute(() -> Worker.finish(a, b, c));
        }
    }

    /** Nanoseconds from the first submission until the last task has run. */
    long pass(int submitters) throws InterruptedException {
        long goal = finished() + submitters * each;
        long[] starts = new long[submitters];
        Phaser ready = new Phaser(submitters);
        Thread[] threads = new Thread[submitters];
        for (int i = 0; i < submitters; i++) {
            int index = i;
            threads[i] = new Thread(() -> {
                ready.arriveAndAwaitAdvance();
                starts[index] = System.nanoTime();
                submit(each);
            });
            threads[i].start();
        }
        for (Thread thread : threads) thread.join();
        while (finished() < goal) LockSupport.parkNanos(50_000);
        return System.nanoTime() - Arrays.stream(starts).min().getAsLong();
    }

    /** Tasks per second, in passes that are each sized from the last to take `slice`. */
    double rate(int submitters, long slice, long least) throws InterruptedException {
        long done = 0, spent = 0;
        while (spent < least) {
            long took = pass(submitters);
            done += submitters * each;
            spent += took;
            each = (long) Math.ceil(each * Math.min(4.0, (double) slice / took));
        }
        return 1e9 * done / spent;
    }

    public static void main(String[] args) throws Exception {
        BufferedReader requests = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = requests.readLine()) != null; ) {
            String[] words = line.split(" ");
            Flood flood = new Flood(Integer.parseInt(words[1]), Integer.parseInt(words[2]));
            int submitters = Integer.parseInt(words[0]);
            long span = Long.parseLong(words[3]);
            flood.rate(submitters, span / 3, span / 6);
            double rate = flood.rate(submitters, span / 3, span * 5 / 6);
            flood.pool.shutdown();
            for (Worker worker : flood.workers) worker.join();
            System.out.println(rate);
        }
    }
}
