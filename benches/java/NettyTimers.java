import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.netty.util.HashedWheelTimer;
import io.netty.util.Timeout;
import io.netty.util.TimerTask;
import java.util.concurrent.Executors;

/** Netty's wheel, large enough at a 1 ms tick that it passes no timer before that is due. */
final class NettyTimers implements Timers {
    private static final int SLOTS = 65_536;
    private static final long LEAST_TICK_NANOS = 1_000_000;

    private record Task(Object owner, long id) implements TimerTask {
        @Override
        public void run(Timeout timeout) {}
    }

    private final HashedWheelTimer wheel;

    NettyTimers(long tickNanos) {
        long tick = Math.max(tickNanos, LEAST_TICK_NANOS);
        wheel = new HashedWheelTimer(Executors.defaultThreadFactory(), tick, NANOSECONDS, SLOTS, false);
        wheel.start();
    }

    public static void main(String[] arguments) {
        Job job = new Job(arguments);
        job.perform(() -> new NettyTimers(job.number("tick")));
    }

    @Override
    public Object arm(long delayNanos) {
        return arm(delayNanos, new Task(this, delayNanos));
    }

    @Override
    public Object task(Runnable work) {
        return (TimerTask) timeout -> work.run();
    }

    @Override
    public Object arm(long delayNanos, Object task) {
        return wheel.newTimeout((TimerTask) task, delayNanos, NANOSECONDS);
    }

    @Override
    public int shutDown() {
        return wheel.stop().size();
    }

    @Override
    public void cancel(Object handle) {
        ((Timeout) handle).cancel();
    }
}
