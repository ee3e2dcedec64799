import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.function.LongPredicate;
import java.util.stream.LongStream;
import org.HdrHistogram.Histogram;
import org.HdrHistogram.HistogramLogReader;

/**
 * Reads the logs of `cargo latency` with the original HdrHistogram, which must arrive at the
 * percentiles that the command printed, and at the distributions that it wrote. The arguments are
 * a file of what it printed, and the folder that it wrote to.
 */
final class CheckLatency {
    private static final double NANOS_PER_MILLI = 1e6;
    private static final double[] PERCENTILES = {50, 90, 99, 99.9, 99.99, 100};
    private static final Set<String> WORKLOADS =
            Set.of("sparse", "sparse-fine", "heartbeats", "expiry", "slow-task", "leases");

    public static void main(String[] arguments) throws IOException {
        Locale.setDefault(Locale.ROOT);
        Path folder = Path.of(arguments[1]);
        Set<String> workloads = new TreeSet<>();
        int checked = 0;
        for (String line : Files.readAllLines(Path.of(arguments[0]))) {
            if (line.startsWith("| ") && !line.startsWith("| workload")) {
                List<String> cells = List.of(line.substring(1).trim().split(" *\\| *"));
                check(folder, cells);
                workloads.add(cells.get(0));
                checked++;
            }
        }
        if (!workloads.containsAll(WORKLOADS)) {
            throw new AssertionError("only these workloads were printed: " + workloads);
        }
        System.out.println("HdrHistogram for Java agrees on " + checked + " histograms");
    }

    /** The cells are a workload, a subject, a count and the percentiles. */
    private static void check(Path folder, List<String> cells) throws IOException {
        String name = cells.get(0) + "-" + cells.get(1);
        Histogram histogram = totalsByTag(folder.resolve(cells.get(0) + ".hlog")).get(cells.get(1));
        if (histogram == null) {
            throw new AssertionError(name + " is not in the log");
        }
        require(Long.parseLong(cells.get(2)) == histogram.getTotalCount(), name + ", the count");
        for (int index = 0; index < PERCENTILES.length; index++) {
            boolean agrees = LongStream.of(valuesAt(histogram, PERCENTILES[index]))
                    .anyMatch(printedAs(cells.get(3 + index)));
            require(agrees, name + ", p" + PERCENTILES[index]);
        }
        checkDistribution(folder.resolve(name + ".hgrm"), histogram);
    }

    private static void checkDistribution(Path file, Histogram histogram) throws IOException {
        ByteArrayOutputStream text = new ByteArrayOutputStream();
        histogram.outputPercentileDistribution(new PrintStream(text), NANOS_PER_MILLI);
        List<String> theirs = text.toString().lines().toList();
        List<String> ours = Files.readAllLines(file);
        require(ours.subList(0, 2).equals(theirs.subList(0, 2)), file + ", the heading");
        for (int fromEnd = 1; fromEnd <= 4; fromEnd++) {
            String line = ours.get(ours.size() - fromEnd);
            require(layout(line).equals(layout(theirs.get(theirs.size() - fromEnd))), file + ", the layout of " + line);
        }

        long count = 0;
        for (String line : ours.subList(2, ours.size() - 3)) {
            String[] words = line.trim().split(" +");
            long stated = Long.parseLong(words[2]);
            boolean agrees = LongStream.of(valuesAt(histogram, 100 * Double.parseDouble(words[1])))
                    .filter(printedAs(words[0]))
                    .anyMatch(value -> histogram.getCountBetweenValues(0, value) == stated);
            require(agrees, file + ", " + line);
            count = stated;
        }
        require(count == histogram.getTotalCount(), file + ", the last count");
    }

    private static Map<String, Histogram> totalsByTag(Path log) throws IOException {
        Map<String, Histogram> totals = new TreeMap<>();
        try (HistogramLogReader reader = new HistogramLogReader(log.toFile())) {
            while (reader.nextIntervalHistogram() instanceof Histogram interval) {
                totals.computeIfAbsent(interval.getTag(), tag -> new Histogram(3)).add(interval);
            }
        }
        return totals;
    }

    /** A percentile that falls exactly between two values may be rounded to either. */
    private static long[] valuesAt(Histogram histogram, double percentile) {
        long above = histogram.getValueAtPercentile(percentile + 1e-8);
        long below = histogram.getValueAtPercentile(Math.max(0, percentile - 1e-8));
        return new long[] {histogram.highestEquivalentValue(below), above};
    }

    /** Whether some nanoseconds round to these milliseconds. */
    private static LongPredicate printedAs(String milliseconds) {
        long printed = Math.round(Double.parseDouble(milliseconds) * NANOS_PER_MILLI);
        return nanoseconds -> Math.abs(nanoseconds - printed) <= 500;
    }

    private static String layout(String line) {
        return line.replaceAll("[0-9]", " ");
    }

    private static void require(boolean agrees, String what) {
        if (!agrees) {
            throw new AssertionError("HdrHistogram for Java disagrees on " + what);
        }
    }
}
