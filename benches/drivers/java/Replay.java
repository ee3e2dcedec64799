import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.LongBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.concurrent.locks.LockSupport;

/** Carries out a plan. Its file formats are described in src/plan. */
final class Replay {
    private static final long NOT_FIRED = Long.MIN_VALUE;
    private static final long NOT_CALLED = -1;
    private static final long UP_FRONT = -1;
    private static final long PATIENCE = 5 * Ring.SECOND;
    private static final long MILLISECOND = 1_000_000;
    private static final int TIMER_WORDS = 5;
    private static final int STEP_WORDS = 3;
    private static final VarHandle ELEMENT = MethodHandles.arrayElementVarHandle(long[].class);

    private final Job job;
    private final Timers timers;
    private final long[] due;
    private final boolean[] cancelled;
    private final long[] fired;
    private final Object[] tasks;
    private final Object[] handles;
    private final long[] steps;
    private final long[] calls;
    private long zero;
    private int firstPaced;

    private Replay(Job job, Timers timers, LongBuffer plan) {
        this.job = job;
        this.timers = timers;
        int count = (int) plan.get();
        due = new long[count];
        cancelled = new boolean[count];
        fired = new long[count];
        tasks = new Object[count];
        handles = new Object[count];
        long[] words = new long[TIMER_WORDS];
        for (int timer = 0; timer < count; timer++) {
            plan.get(words);
            due[timer] = words[0];
            tasks[timer] = timers.task(probe(timer, (int) words[1], (int) words[2]));
            cancelled[timer] = words[3] != 0;
        }
        steps = new long[plan.remaining()];
        plan.get(steps);
        calls = new long[steps.length / STEP_WORDS];
        Arrays.fill(fired, NOT_FIRED);
        Arrays.fill(calls, NOT_CALLED);
        while (firstPaced < calls.length && steps[firstPaced * STEP_WORDS] == UP_FRONT) {
            firstPaced++;
        }
    }

    static String perform(Job job, Timers timers) throws Exception {
        LongBuffer rehearsal = rehearsal();
        Cost.repeatFor(job.number("warm-up-ns"), () -> {
            Replay replay = new Replay(job, timers, rehearsal.rewind());
            replay.armUpFront(0);
            replay.play(0);
            return 0L;
        });

        Replay replay = new Replay(job, timers, words(Files.readAllBytes(Path.of(job.text("plan")))));
        System.gc();
        replay.armUpFront(job.number("lead-ns"));
        Job.mark("begin");
        boolean overran = replay.now() > 0;
        replay.play(PATIENCE + 2 * job.number("tick-ns"));
        Job.mark("end");

        byte[] outcome = new byte[Long.BYTES * (replay.fired.length + replay.calls.length)];
        words(outcome).put(replay.fired).put(replay.calls);
        Files.write(Path.of(job.text("outcome")), outcome);
        return "{\"ops\": " + replay.due.length + ", \"overran\": " + overran + "}";
    }

    /** A plan of 20 ms that takes every path, for the compiler to warm up on. */
    private static LongBuffer rehearsal() {
        int count = 20_000;
        LongBuffer plan = LongBuffer.allocate(1 + count * (TIMER_WORDS + 2 * STEP_WORDS)).put(count);
        for (int timer = 0; timer < count; timer++) {
            plan.put(new long[] {timer * 1_000L, 0, 0, timer % 2, 0});
        }
        for (int timer = 0; timer < count; timer++) {
            plan.put(new long[] {timer < count / 2 ? UP_FRONT : timer * 500L, timer, 0});
        }
        for (int timer = 1; timer < count; timer += 2) {
            plan.put(new long[] {count * 500L, timer, 1});
        }
        return plan.flip();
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

    private Runnable probe(int timer, int block, int spin) {
        return () -> {
            long started = now();
            ELEMENT.setOpaque(fired, timer, started);
            if ((block | spin) != 0) {
                sleepUntil(started + block);
                while (now() < started + block + spin) {}
            }
        };
    }

    private boolean hasFired(int timer) {
        return (long) ELEMENT.getOpaque(fired, timer) != NOT_FIRED;
    }

    private void arm(int timer) {
        handles[timer] = timers.arm(due[timer] - now(), tasks[timer]);
    }

    private void armUpFront(long lead) throws Exception {
        zero = System.nanoTime() + lead;
        takeSteps(0, firstPaced);
    }

    private void play(long patience) throws Exception {
        takeSteps(firstPaced, calls.length);
        sleepUntil(due[due.length - 1]);
        for (int timer = 0; timer < due.length; timer++) {
            for (long waited = 0; !hasFired(timer) && !cancelled[timer]; waited += 5 * MILLISECOND) {
                if (waited > patience) {
                    return;
                }
                sleepUntil(now() + 5 * MILLISECOND);
            }
        }
    }

    private void takeSteps(int from, int to) throws Exception {
        job.together(thread -> {
            for (int step = from; step < to; step++) {
                if (steps[step * STEP_WORDS + 1] % job.threads == thread) {
                    take(step);
                }
            }
            return 0;
        });
    }

    private void take(int step) {
        long at = steps[step * STEP_WORDS];
        int timer = (int) steps[step * STEP_WORDS + 1];
        boolean cancel = steps[step * STEP_WORDS + 2] != 0;
        if (at == UP_FRONT) {
            arm(timer);
            return;
        }
        sleepUntil(at);
        if (cancel && hasFired(timer)) {
            return;
        }
        long started = System.nanoTime();
        if (cancel) {
            timers.cancel(handles[timer]);
        } else {
            arm(timer);
        }
        calls[step] = System.nanoTime() - started;
    }
}
