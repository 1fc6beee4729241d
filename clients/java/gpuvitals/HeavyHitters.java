package gpuvitals;

import java.lang.reflect.Field;
import java.util.Collections;
import java.util.HashMap;
import java.util.IdentityHashMap;
import java.util.Map;
import java.util.Set;
import java.util.StringJoiner;
import java.util.concurrent.atomic.LongAdder;

/** Calls and time by instruction. A reset empties SystemDS's map, but leaves its entries' last values readable. */
final class HeavyHitters {
    /** The daemon's limit. */
    private static final int NAMES = 256;

    private final Map<?, ?> table;
    private final Field count;
    private final Field time;
    private final Map<String, long[]> totals = new HashMap<>();
    private final Map<Object, Entry> watched = new IdentityHashMap<>();

    private static final class Entry {
        long[] total;
        long count;
        long time;
    }

    HeavyHitters(Class<?> gpuStatistics) throws ReflectiveOperationException {
        String name = gpuStatistics.getName().replace("GPUStatistics", "Statistics");
        ClassLoader loader = gpuStatistics.getClassLoader();
        table = (Map<?, ?>) open(Class.forName(name, true, loader), "_instStats").get(null);
        Class<?> entry = Class.forName(name + "$InstStats", true, loader);
        count = open(entry, "count");
        time = open(entry, "time");
    }

    private static Field open(Class<?> owner, String name) throws NoSuchFieldException {
        Field field = owner.getDeclaredField(name);
        field.setAccessible(true);
        return field;
    }

    void poll() throws IllegalAccessException {
        Set<Object> present = Collections.newSetFromMap(new IdentityHashMap<>());
        table.forEach((name, stats) -> {
            present.add(stats);
            watched.computeIfAbsent(stats, unused -> watch(name.toString()));
        });
        for (Map.Entry<Object, Entry> each : watched.entrySet()) {
            Entry entry = each.getValue();
            long calls = ((LongAdder) count.get(each.getKey())).sum();
            long nanoseconds = ((LongAdder) time.get(each.getKey())).sum();
            entry.total[0] += calls - entry.count;
            entry.total[1] += nanoseconds - entry.time;
            entry.count = calls;
            entry.time = nanoseconds;
        }
        watched.keySet().retainAll(present);
    }

    private Entry watch(String name) {
        String quoted = Daemon.name(name);
        boolean hasRoom = totals.size() < NAMES - 1 || totals.containsKey(quoted);
        Entry entry = new Entry();
        entry.total = totals.computeIfAbsent(hasRoom ? quoted : Daemon.name("(other)"), unused -> new long[2]);
        return entry;
    }

    String asJson() {
        StringJoiner list = new StringJoiner(",", "[", "]");
        totals.forEach((name, total) -> list.add(
                "{\"name\":" + name + ",\"count\":" + total[0] + ",\"seconds\":" + Math.max(0, total[1]) / 1e9 + "}"));
        return list.toString();
    }
}
