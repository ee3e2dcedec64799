import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.LongBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.concurrent.atomic.AtomicLongArray;
import java.util.concurrent.locks.LockSupport;

/** Carries out a plan. Its file formats are described in src/plan.rs. */
final class Replay {
    private static final long NOT_FIRED = Long.MIN_VALUE;
    private static final long PATIENCE = 5 * Ring.SECOND;
    private static final long POLL = 5_000_000;
    private static final int AFTER_THE_RUN_SECONDS = 3_600;

    private final Timers timers;
    private final Object[] tasks;
    /** How many timers are armed beforehand. In heartbeats, each arms the timer that many later. */
    private final int armed;
    private final long[] due;
    private final AtomicLongArray fired;
    private final long zero;

    /** Arms the timers, on a clock that reads zero after {@code lead}. */
    private Replay(Timers timers, LongBuffer plan, long lead) {
        this.timers = timers;
        long block = plan.get();
        due = new long[(int) plan.get()];
        plan.get(due);
        fired = new AtomicLongArray(due.length);
        armed = plan.remaining();
        tasks = new Object[due.length];
        for (int timer = 0; timer < due.length; timer++) {
            fired.setPlain(timer, NOT_FIRED);
            tasks[timer] = timers.task(probe(timer, timer == 0 ? block : 0));
        }
        if (lead > 0) {
            System.gc();
        }
        zero = System.nanoTime() + lead;
        while (plan.hasRemaining()) {
            int timer = (int) plan.get();
            timers.arm(due[timer] - now(), tasks[timer]);
        }
    }

    static String perform(Job job, Timers timers) throws Exception {
        LongBuffer rehearsal = rehearsal();
        Cost.repeatFor(job.number("warm-up"), () -> {
            new Replay(timers, rehearsal.rewind(), 0).awaitFires();
            return 0L;
        });

        Cost.filled(timers, (int) job.number("live"), AFTER_THE_RUN_SECONDS);
        Path folder = Path.of(job.text("folder"));
        Replay replay = new Replay(timers, words(Files.readAllBytes(folder.resolve("plan"))), job.number("lead"));
        Job.mark("begin");
        boolean overran = replay.now() >= 0;
        replay.awaitFires();
        Job.mark("end");

        byte[] outcome = new byte[Long.BYTES * replay.due.length];
        LongBuffer times = words(outcome);
        while (times.hasRemaining()) {
            times.put(replay.fired.get(times.position()));
        }
        Files.write(folder.resolve("outcome"), outcome);
        return "{\"ops\": " + replay.due.length + ", \"overran\": " + overran + "}";
    }

    /** A plan of 20 ms, for the compiler to warm up on. */
    private static LongBuffer rehearsal() {
        int count = 20_000;
        LongBuffer plan = LongBuffer.allocate(2 + 2 * count).put(1, count);
        for (int timer = 0; timer < count; timer++) {
            plan.put(2 + timer, timer * 1_000L).put(2 + count + timer, timer);
        }
        return plan;
    }

    private static LongBuffer words(byte[] bytes) {
        return ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN).asLongBuffer();
    }

    private long now() {
        return System.nanoTime() - zero;
    }

    private void sleepUntil(long at) {
        for (long left = at - now(); left > 0; left = at - now()) {
            LockSupport.parkNanos(left);
        }
    }

    private Runnable probe(int timer, long block) {
        return () -> {
            long started = now();
            fired.setOpaque(timer, started);
            int next = timer + armed;
            if (next < due.length) {
                timers.arm(due[next] - now(), tasks[next]);
            }
            if (block != 0) {
                sleepUntil(started + block);
            }
        };
    }

    private void awaitFires() {
        sleepUntil(due[due.length - 1]);
        for (int timer = 0; timer < due.length; timer++) {
            for (long waited = 0; fired.getOpaque(timer) == NOT_FIRED; waited += POLL) {
                if (waited > PATIENCE) {
                    return;
                }
                sleepUntil(now() + POLL);
            }
        }
    }
}
