import java.lang.ref.Reference;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.function.Supplier;

/** The workloads that call as fast as they can. Each returns its reply. */
final class Cost {
    private static final int PARCEL = 4_000;
    private static final int PARCELS = 4;
    private static final Object[] END_OF_PHASE = {};
    /** The warm-up is in parts, so that the compiler has seen the loops end before it matters. */
    private static final int WARM_UP_PARTS = 5;

    private interface Phase {
        long run(int thread, long nanos) throws Exception;
    }

    static String steady(Job job, Timers timers) throws Exception {
        Ring[] rings = new Ring[job.threads];
        job.together(thread -> {
            rings[thread] = new Ring(timers, job.text("workload"), (int) job.number("live"));
            return 0;
        });
        return measure(job, (thread, nanos) -> repeatFor(nanos, rings[thread]::batch));
    }

    static String handoff(Job job, Timers timers) throws Exception {
        BlockingQueue<Object[]> armed = new ArrayBlockingQueue<>(PARCELS + 1);
        BlockingQueue<Object[]> empty = new ArrayBlockingQueue<>(PARCELS);
        for (int parcel = 0; parcel < PARCELS; parcel++) {
            empty.put(new Object[PARCEL]);
        }
        return measure(job, (thread, nanos) -> {
            if (thread == 1) {
                for (Object[] parcel = armed.take(); parcel != END_OF_PHASE; parcel = armed.take()) {
                    Ring.cancelAll(timers, parcel);
                    empty.put(parcel);
                }
                return 0;
            }
            long ops = repeatFor(nanos, () -> {
                Object[] parcel = empty.take();
                Ring.armAll(timers, parcel);
                armed.put(parcel);
                return (long) PARCEL;
            });
            armed.put(END_OF_PHASE);
            return ops;
        });
    }

    static String fill(Job job, Timers timers) throws Exception {
        job.together(thread -> repeatFor(job.number("warm-up"), () -> {
            Ring.cancelAll(timers, filled(timers, PARCEL, 1));
            return (long) PARCEL;
        }));
        // Netty's thread lets go of cancelled timers on its next tick.
        Thread.sleep(50);
        long before = liveHeap();
        Object[][] kept = new Object[job.threads][];
        Job.mark("begin");
        long ops = job.together(thread -> {
            kept[thread] = filled(timers, (int) job.number("live"), 1);
            return kept[thread].length;
        });
        Job.mark("end");
        long bytes = liveHeap() - before;
        Reference.reachabilityFence(kept);
        return "{\"ops\": " + ops + ", \"heap_bytes\": " + bytes + "}";
    }

    static String shutdown(Job job, Supplier<Timers> start) throws Exception {
        repeatFor(job.number("warm-up"), () -> {
            Timers rehearsal = start.get();
            filled(rehearsal, 10 * PARCEL, 60);
            return (long) rehearsal.shutDown();
        });
        Timers timers = start.get();
        int live = filled(timers, (int) job.number("live"), 60).length;
        System.gc();
        Job.mark("begin");
        int unfired = timers.shutDown();
        Job.mark("end");
        if (unfired != live) {
            throw new IllegalStateException("only " + unfired + " tasks came back");
        }
        return "{\"ops\": " + unfired + "}";
    }

    static Object[] filled(Timers timers, int count, int leastSeconds) {
        Object[] handles = new Object[count];
        for (int index = 0; index < count; index++) {
            handles[index] = timers.arm(Ring.randomDelay(leastSeconds));
        }
        return handles;
    }

    private static long liveHeap() {
        System.gc();
        return Runtime.getRuntime().totalMemory() - Runtime.getRuntime().freeMemory();
    }

    private static String measure(Job job, Phase phase) throws Exception {
        for (int part = 0; part < WARM_UP_PARTS; part++) {
            job.together(thread -> phase.run(thread, job.number("warm-up") / WARM_UP_PARTS));
        }
        Job.mark("begin");
        long ops = job.together(thread -> phase.run(thread, job.number("span")));
        Job.mark("end");
        return "{\"ops\": " + ops + "}";
    }

    static long repeatFor(long nanos, Callable<Long> work) throws Exception {
        long start = System.nanoTime();
        long ops = 0;
        do {
            ops += work.call();
        } while (System.nanoTime() - start < nanos);
        return ops;
    }
}
