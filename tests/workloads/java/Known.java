import java.io.InputStream;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.security.MessageDigest;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.function.IntUnaryOperator;

/**
 * Known SCENARIO,... SECONDS [READY GO]
 *
 * Spends that much CPU time in each scenario, along the chains of known.chains. Given two paths, it
 * creates the first and waits for the second before it begins.
 */
public class Known {
    static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    static volatile int result;

    static int burn(int count) {
        int sum = 1;
        for (int i = 0; i < count; i++) sum = (sum * 31 + i) / (i | 1) + sum; // burn's loop
        return sum;
    }

    static int heavy() { return burn(30000); }
    static int light() { return burn(10000); }
    static int shares() { return heavy() + light(); } // calls heavy

    /* Calls that do next to nothing put the samples into prologues, epilogues and stubs. */
    interface Shape { int area(int size); }
    static class Square implements Shape { public int area(int size) { return size * size; } }
    static class Line implements Shape { public int area(int size) { return 0; } }
    static class Strip implements Shape { public int area(int size) { return size; } }
    static final Shape[] SHAPES = {new Square(), new Line(), new Strip(), new Line()};

    static int calls() {
        int sum = 0;
        for (int i = 0; i < 5000; i++) sum += SHAPES[i & 3].area(i);
        return sum;
    }

    static int descend(int depth) { return depth == 1 ? burn(20000) : descend(depth - 1) + 1; }
    static int deep() { return descend(100); }

    static native int inNative(int count);
    static int calledBack(int count) { return burn(count); }
    static int throughC() { return inNative(20000); }

    static final byte[] BYTES = new byte[1 << 16], COPY = new byte[1 << 16];

    static int stubs() throws Exception {
        for (int i = 0; i < 200; i++) System.arraycopy(BYTES, i, COPY, 0, BYTES.length - i);
        MessageDigest digest = MessageDigest.getInstance("SHA-512");
        digest.update(COPY, 0, 256);
        return digest.digest()[0];
    }

    static int thrower() { throw new IllegalStateException("" + burn(10000)); }

    static int exceptions() {
        try {
            return thrower();
        } catch (IllegalStateException e) {
            return 0;
        }
    }

    /* Compiled code assumes that Base has no subclass. Loading one deoptimises its frames. */
    static class Base { int value() { return 1; } }
    static class Derived extends Base { int value() { return 2; } }
    static Base base = new Base();

    static int invalidate(double seconds) throws Exception {
        if (seconds == 0) return 0;
        base = (Base) Class.forName("Known$Derived").getDeclaredConstructor().newInstance();
        keepBusy(() -> burn(20000), seconds);
        return 1;
    }

    static int victim(Callable<Integer> callee) throws Exception {
        return base.value() + callee.call(); // is deoptimised
    }

    @SuppressWarnings("unchecked")
    static void deoptimised(double seconds) throws Exception {
        Callable<Integer>[] callees = new Callable[] {() -> 1, () -> 2, () -> invalidate(0)};
        for (int i = 0; i < 300000; i++) result = victim(callees[i % 3]);
        Thread.sleep(100);
        victim(() -> invalidate(seconds));
    }

    /* Copies of this class, each with another name for its method, are loaded and unloaded. No name
     * comes twice, since two readings that find the same name cannot tell of another in between. */
    public static class Made implements IntUnaryOperator {
        public int applyAsInt(int count) { return madeNone00(count); }

        static int madeNone00(int count) {
            int sum = 1;
            for (int i = 0; i < count; i++) sum = (sum * 31 + i) / (i | 1) + sum;
            return sum;
        }
    }

    static IntUnaryOperator make(String name) throws Exception {
        try (InputStream in = Known.class.getResourceAsStream("Known$Made.class")) {
            byte[] bytes = new String(in.readAllBytes(), StandardCharsets.ISO_8859_1)
                .replace("madeNone00", name).getBytes(StandardCharsets.ISO_8859_1);
            return (IntUnaryOperator) new ClassLoader() {
                Class<?> define() { return defineClass("Known$Made", bytes, 0, bytes.length); }
            }.define().getConstructor().newInstance();
        }
    }

    static int even(IntUnaryOperator made) { return made.applyAsInt(20000); }
    static int odds(IntUnaryOperator made) { return made.applyAsInt(20000); }

    static void useOnce(int round) throws Exception {
        boolean isEven = round % 2 == 0;
        IntUnaryOperator made = make((isEven ? "madeEven" : "madeOdds").concat(Integer.toString(10 + round % 90)));
        keepBusy(() -> isEven ? even(made) : odds(made), 0.05);
    }

    /* Code that is replaced before it was ever read cannot be told from its successor. So the first
     * copy lasts, and has neither of the two names. */
    static void useFirst() throws Exception {
        IntUnaryOperator made = make("madeNone00");
        keepBusy(() -> made.applyAsInt(20000), 0.3);
    }

    static void churn(double seconds) throws Exception {
        useFirst();
        System.gc();
        for (int i = 0; i < seconds / 0.05; i++) {
            useOnce(i);
            System.gc();
        }
    }

    static int resumed(int depth) {
        if (depth > 0) return resumed(depth - 1) + 1;
        Thread.yield();
        return burn(200000);
    }

    static int inVirtualThread() {
        int sum = burn(200000);
        return sum + resumed(40);
    }

    static void virtual(double seconds) throws Exception {
        ExecutorService executor = (ExecutorService)
            Executors.class.getMethod("newVirtualThreadPerTaskExecutor").invoke(null);
        for (int i = 0; i < seconds * 500; i++) executor.submit(Known::inVirtualThread).get();
    }

    static void keepBusy(Callable<Integer> work, double seconds) throws Exception {
        double end = THREADS.getCurrentThreadCpuTime() + seconds * 1e9;
        while (THREADS.getCurrentThreadCpuTime() < end)
            for (int i = 0; i < 4; i++) result = work.call();
    }

    static void runScenario(String name, double seconds) throws Exception {
        switch (name) {
        case "shares": keepBusy(Known::shares, seconds); break;
        case "calls": keepBusy(Known::calls, seconds); break;
        case "deep": keepBusy(Known::deep, seconds); break;
        case "throughC": System.loadLibrary("known"); keepBusy(Known::throughC, seconds); break;
        case "stubs": keepBusy(Known::stubs, seconds); break;
        case "exceptions": keepBusy(Known::exceptions, seconds); break;
        case "deoptimised": deoptimised(seconds); break;
        case "churn": churn(seconds); break;
        case "virtual": virtual(seconds); break;
        default: throw new IllegalArgumentException(name);
        }
    }

    public static void main(String[] arguments) throws Exception {
        if (arguments.length == 4) {
            Files.createFile(Paths.get(arguments[2]));
            while (!Files.exists(Paths.get(arguments[3]))) Thread.sleep(5);
        }
        for (String name : arguments[0].split(",")) runScenario(name, Double.parseDouble(arguments[1]));
        Thread.sleep(300); // On a busy machine, the profiler may still have code to read.
    }
}
