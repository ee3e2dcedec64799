import static java.util.concurrent.TimeUnit.NANOSECONDS;

import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;

/** The JDK's executor. Without removal on cancel, it would keep each timer until it was due. */
final class JdkTimers implements Timers {
    private record Task(Object owner, long id) implements Callable<Object>, Runnable {
        @Override
        public Object call() {
            return null;
        }

        @Override
        public void run() {}
    }

    private final ScheduledThreadPoolExecutor executor =
            new ScheduledThreadPoolExecutor(Runtime.getRuntime().availableProcessors());

    JdkTimers() {
        executor.setRemoveOnCancelPolicy(true);
        executor.prestartAllCoreThreads();
    }

    public static void main(String[] arguments) {
        new Job(arguments).perform(JdkTimers::new);
    }

    @Override
    public Object arm(long delayNanos) {
        return arm(delayNanos, new Task(this, delayNanos));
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
    public Object repeat(long periodNanos) {
        return executor.scheduleAtFixedRate(new Task(this, periodNanos), periodNanos, periodNanos, NANOSECONDS);
    }

    @Override
    public int shutDown() throws InterruptedException {
        int unfired = executor.shutdownNow().size();
        executor.awaitTermination(Long.MAX_VALUE, NANOSECONDS);
        return unfired;
    }

    @Override
    public void cancel(Object handle) {
        ((Future<?>) handle).cancel(false);
    }
}
