import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.netty.util.HashedWheelTimer;
import io.netty.util.Timeout;
import io.netty.util.TimerTask;
import java.util.concurrent.Executors;

/** Netty's wheel, large enough at a 1 ms tick that it passes no timer before that is due. */
final class NettyTimers implements Timers {
    private static final int SLOTS = 65_536;
    private static final long TICK_NANOS = 1_000_000;
    private static final TimerTask NOTHING = timeout -> {};

    private final HashedWheelTimer wheel;

    NettyTimers() {
        wheel = new HashedWheelTimer(Executors.defaultThreadFactory(), TICK_NANOS, NANOSECONDS, SLOTS, false);
        wheel.start();
    }

    public static void main(String[] arguments) {
        new Job(arguments).perform(new NettyTimers());
    }

    @Override
    public Object arm(long delayNanos) {
        return arm(delayNanos, NOTHING);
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
    public void cancel(Object handle) {
        ((Timeout) handle).cancel();
    }
}
