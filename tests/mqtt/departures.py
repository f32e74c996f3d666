"""The tests that Mosquitto 2.0.11 fails, and why. A pattern is a test's name and its parameters."""

DEPARTURES = {
    "it closes without a DISCONNECT": [
        "test_second_connection_takes_over_a_client_id v5",
        "test_silent_client_is_closed_and_its_will_published v5",
        "test_wrong_kind_of_acknowledgement_loses_no_message v5-*",
        "test_refusals_fit_the_clients_maximum *",
    ],
    "it tolerates the packet": [
        "test_wrong_connect data without a method-*",
        "test_wrong_packet padded length-*",
        "test_wrong_packet duplicate of QoS 0-*",
        "test_wrong_packet wild response topic-*",
        "test_wrong_packet publish with a subscription id-*",
        "test_wrong_packet ack with a foreign code-*",
        "test_wrong_packet shared and no-local-*",
        "test_wrong_packet group with*",
        "test_wrong_packet PINGREQ with a body-*",
        "test_wrong_packet flags of PUB[AC]*",
        "test_wrong_packet flags of PUBREC-*",
        "test_wrong_packet flags of PINGREQ-*",
        "test_wrong_packet the server's PINGRESP-*",
        "test_text_frame_closes_the_connection *",
    ],
    "it does not publish the will": [
        "test_wrong_packet second CONNECT-*",
        "test_wrong_packet DISCONNECT with a foreign code-v5",
        "test_will_is_published_once *-resuming take-over",
        "test_disconnect_with_another_reason_keeps_it v5-128",
        "test_end_of_the_session_cuts_the_delay_short *",
    ],
    "it leaves the fixed header out of a packet's size": [
        "test_message_beyond_the_clients_maximum_is_skipped_for_good *",
        "test_client_that_cannot_take_its_suback_is_disconnected *",
    ],
    "it closes without a CONNACK": ["test_client_that_cannot_take_its_connack_is_refused *"],
    "it closes at the third copy of a publish": [
        "test_id_of_qos_2_is_one_message_until_it_is_released *"
    ],
    "it sends more than the Receive Maximum": [
        "test_receive_maximum_holds_back_messages_and_nothing_else *",
        "test_lower_receive_maximum_holds_for_what_comes_again *",
    ],
    "it sends retained messages to a group": ["test_shared_subscription_gets_none *"],
    "it goes by the first that matches, or in version 5 by each": [
        "test_overlapping_subscriptions_give_one_copy_at_the_higher_level *-levels0",
        "test_overlapping_subscriptions_give_one_copy_at_the_higher_level v5-*",
    ],
    "it drops the message in that member's turn": ["test_offline_member_is_passed_over_for_qos_0"],
    "it sends no PUBREL for the message": [
        "test_exchange_of_qos_2_goes_on_after_its_message_has_expired *"
    ],
}
