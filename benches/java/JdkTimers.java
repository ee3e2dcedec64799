import static java.util.concurrent.TimeUnit.NANOSECONDS;

import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;

/** The JDK's executor. Without removal on cancel, it would keep each timer until it was due. */
final class JdkTimers implements Timers {
    private static final Callable<Object> NOTHING = () -> null;

    private final ScheduledThreadPoolExecutor executor =
            new ScheduledThreadPoolExecutor(Runtime.getRuntime().availableProcessors());

    JdkTimers() {
        executor.setRemoveOnCancelPolicy(true);
        executor.prestartAllCoreThreads();
    }

    public static void main(String[] arguments) {
        new Job(arguments).perform(new JdkTimers());
    }

    @Override
    public Object arm(long delayNanos) {
        return arm(delayNanos, NOTHING);
    }

    @Override
    public Object task(Runnable work) {
        return Executors.callable(work);
    }

    @Override
    public Object arm(long delayNanos, Object task) {
        return executor.schedule((Callable<?>) task, delayNanos, NANOSECONDS);
    }

    @Override
    public void cancel(Object handle) {
        ((Future<?>) handle).cancel(false);
    }
}
