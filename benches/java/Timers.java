/** A subject on the JVM. Neither has a reset, so a timer is moved by cancelling and arming it. */
interface Timers {
    /** Arms a timer that does nothing. It has a task of its own with two fields, as in a real program. */
    Object arm(long delayNanos);

    /** Makes, ahead of time, what {@link #arm(long, Object)} takes. */
    Object task(Runnable work);

    Object arm(long delayNanos, Object task);

    /** The same as {@link #arm(long)}, for a timer that repeats. */
    default Object repeat(long periodNanos) {
        throw new UnsupportedOperationException("this timer cannot repeat");
    }

    void cancel(Object handle);

    /** Stops the timer's threads, and returns how many tasks it handed back. */
    int shutDown() throws InterruptedException;
}
