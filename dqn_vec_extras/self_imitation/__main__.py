from dqn_vec_extras.self_imitation import main

if __name__ == "__main__":
    main()
