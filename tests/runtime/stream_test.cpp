#include "support/checks.hpp"

#include <chrono>

TEST_CASE("devices describe themselves, and a missing one is named") {
    const ts::device_list found = ts::devices();
    REQUIRE_FALSE(found.empty());
    CHECK_FALSE(found[0].name.empty());
    CHECK(found[0].processors >= 1);
    CHECK(found[0].max_shared_bytes >= 48 * 1024);
    check_refused<ts::device_error>([] { ts::stream{99}; }, {"99"});
}

TEST_CASE("dropping a tensor is safe while another stream reads it") {
    const ts::stream a;
    const ts::stream b;
    ts::buffer<float> result(b, 5000);
    {
        ts::buffer<float> source(a, 5000);
        ts::fill(a, source, 1);
        ts::copy(b, result, source);
    }
    ts::buffer<float> successor(a, 5000);
    ts::fill(a, successor, 2);
    check_close(fetch(a, successor), std::vector<double>(5000, 2));
    check_close(fetch(b, result), std::vector<double>(5000, 1));
}

TEST_CASE("events order one stream after another") {
    const ts::stream producer;
    const ts::stream consumer;
    ts::buffer<float> shared(producer, 100);
    ts::buffer<float> seen(consumer, 100);
    for (const float round : {1.0F, 2.0F, 3.0F}) {
        producer.wait(consumer);
        ts::fill(producer, shared, round);
        const ts::event filled = producer.record();
        consumer.wait(filled);
        ts::copy(consumer, seen, shared);
        CHECK(ts::download(consumer, seen)[99] == round);
        filled.synchronize();
        CHECK(filled.ready());
    }
    ts::fill(producer, shared, 4);
    CHECK(ts::download(consumer, shared)[0] == 4); // a download waits for every stream's work
}

TEST_CASE("the timer measures until the work is complete") {
    const ts::stream s;
    ts::buffer<float> x(s, 100'000, ts::memory::pinned);
    float* const elements = x.host().data();
    elements[99'999] = 0;
    const auto start = std::chrono::steady_clock::now();
    const ts::timer clock(s);
    ts::fill(s, x, 1);
    const double seconds = clock.seconds();
    CHECK(elements[99'999] == 1);
    CHECK(seconds > 0);
    CHECK(seconds <=
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
}
