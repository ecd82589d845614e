import java.util.List;

/** One line of the protocol that bench/README.md describes. */
record Job(
    String library,
    String topology,
    String servers,
    String service,
    String primitive,
    long holdNs,
    long pauseNs,
    int writeEvery,
    int permits,
    List<String> names) {

  static Job parse(String line) {
    List<String> words = List.of(line.split(" "));
    // Word 5 is the retry interval, which Redisson has no use for: it does not poll.
    return new Job(
        words.get(0),
        words.get(1),
        words.get(2),
        words.get(3),
        words.get(4),
        Long.parseLong(words.get(6)),
        Long.parseLong(words.get(7)),
        Integer.parseInt(words.get(8)),
        Integer.parseInt(words.get(9)),
        words.subList(10, words.size()));
  }

  boolean reads(long turn) {
    return primitive.equals("rwlock") && (writeEvery == 0 || turn % writeEvery != 0);
  }
}
