package io.leasehold;

/**
 * The leader of an election.
 *
 * @param value what it campaigned with
 * @param term its token, which is higher than that of every earlier leader
 */
public record Leader(String value, long term) {
  static Leader of(Json json) {
    return new Leader(json.get("value").text(), json.get("term").number());
  }
}
