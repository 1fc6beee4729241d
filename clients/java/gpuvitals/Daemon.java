package gpuvitals;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.HttpURLConnection;
import java.net.Proxy;
import java.net.URI;
import java.nio.ByteBuffer;
import java.nio.CharBuffer;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.HashMap;
import java.util.Map;
import java.util.Scanner;
import java.util.concurrent.ThreadLocalRandom;

/** The agent's options, and its pushes. */
final class Daemon {
    private static final int TIMEOUT_MILLIS = 5000;
    /** The daemon's limit. */
    private static final int NAME_BYTES = 128;

    final String url;
    final long intervalMillis;
    private final String identity;
    private final String tokenFile = variable("GPUVITALS_PUSH_TOKEN_FILE", null);
    private long sequence;

    /** Takes options such as {@code app=train,interval=5s}. */
    Daemon(String text) {
        Map<String, String> options = new HashMap<>();
        options.put("app", "systemds");
        options.put("url", variable("GPUVITALS_PUSH_URL", "http://127.0.0.1:9481"));
        options.put("interval", "5s");
        for (String option : text == null || text.isEmpty() ? new String[0] : text.split(",")) {
            String[] pair = option.split("=", 2);
            require(pair.length == 2 && options.replace(pair[0], pair[1]) != null,
                    "no option '" + option + "'; use app=NAME, url=URL or interval=5s");
        }
        url = options.get("url").replaceAll("/+$", "");
        require(url.startsWith("http://"), "write the address as http://HOST:PORT");
        String interval = options.get("interval");
        long unit = interval.endsWith("ms") ? 1 : 1000;
        intervalMillis = interval.matches("\\d{1,6}m?s") ? Long.parseLong(interval.replaceAll("\\D", "")) * unit : 0;
        require(intervalMillis >= 10 && intervalMillis <= 240_000, "write an interval from 10ms to 240s");
        String run = Long.toHexString(ThreadLocalRandom.current().nextLong());
        identity = "\"app\":" + name(options.get("app")) + ",\"run\":" + name(run);
    }

    boolean hasTried() {
        return sequence > 0;
    }

    void push(String members, boolean isFinal) throws IOException {
        String json = "{" + identity + ",\"sequence\":" + ++sequence + ",\"final\":" + isFinal + "," + members + "}";
        HttpURLConnection connection =
                (HttpURLConnection) URI.create(url + "/api/v1/statistics").toURL().openConnection(Proxy.NO_PROXY);
        try {
            connection.setConnectTimeout(TIMEOUT_MILLIS);
            connection.setReadTimeout(TIMEOUT_MILLIS);
            connection.setInstanceFollowRedirects(false);
            connection.setDoOutput(true);
            connection.setRequestProperty("Content-Type", "application/json");
            if (tokenFile != null) {
                connection.setRequestProperty("Authorization", "Bearer " + token());
            }
            try (OutputStream body = connection.getOutputStream()) {
                body.write(json.getBytes(UTF_8));
            }
            if (connection.getResponseCode() != 200) {
                InputStream answer = connection.getErrorStream();
                String problem = answer == null ? "" : new Scanner(answer, "UTF-8").findInLine(".{0,1000}");
                throw new IOException(connection.getResponseCode() + " " + problem);
            }
        } finally {
            connection.disconnect();
        }
    }

    private String token() throws IOException {
        String token = new String(Files.readAllBytes(Paths.get(tokenFile)), UTF_8).replace("\ufeff", "").trim();
        // The JDK would quote a bad header, and so the secret, in its error.
        require(token.matches("\\p{Graph}+"), tokenFile + " must hold one word of ASCII");
        return token;
    }

    /** A JSON string that the daemon takes as a name. */
    static String name(String text) {
        CharBuffer characters = CharBuffer.wrap(text.replaceAll("[\\p{Cc}\\p{Cs}]", " "));
        ByteBuffer bytes = ByteBuffer.allocate(NAME_BYTES);
        UTF_8.newEncoder().encode(characters, bytes, true);
        String name = text.isEmpty() ? "(unnamed)" : new String(bytes.array(), 0, bytes.position(), UTF_8);
        return '"' + name.replace("\\", "\\\\").replace("\"", "\\\"") + '"';
    }

    private static String variable(String name, String otherwise) {
        String value = System.getenv(name);
        return value == null || value.isEmpty() ? otherwise : value;
    }

    private static void require(boolean condition, String problem) {
        if (!condition) {
            throw new IllegalArgumentException(problem);
        }
    }
}
